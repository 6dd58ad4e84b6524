"""The private names of DeepCompile's that these probes rely on."""

from dsparity.capture.internals import Internals

internals = Internals(
    __name__,
    dc_handle="deepspeed.compile.util:dc_handle",
    dc_schemas="ops/csrc/compile/init.cpp",
    dc_stage3="ops/csrc/compile/z3.cpp",
    add_gather_and_release="deepspeed.compile.passes.zero3_compile:add_gather_and_release",
    fast_free_schedule="deepspeed.compile.list_schedule:fast_free_schedule",
    backfill_profile="deepspeed.compile.profilers.graph_profile:_backfill_missing_profile_metadata",
    is_profile_incomplete="deepspeed.compile.profilers.graph_profile:is_profile_incomplete",
    ProfilingResult="deepspeed.compile.profilers:ProfilingResult",
    record_profile="deepspeed.compile.backend:set_time_and_tensor_size",
    agree_on_profile="deepspeed.compile.backend:_sync_memory_profile_complete",
    ParameterManager="deepspeed.compile.graph_param:DSGraphParamManager",
    schedule_prefetch="deepspeed.compile.passes.prefetch:schedule_prefetch",
    create_predictor="deepspeed.compile.passes.prefetch:create_predictor",
    selective_gather="deepspeed.compile.passes.selective_gather:selective_gather",
    register_custom_ops="deepspeed.compile.inductor:register_custom_ops",
    gather="dc.allgather_param",
    wait="dc.wait_allgather",
    release="dc.release_param",
)
