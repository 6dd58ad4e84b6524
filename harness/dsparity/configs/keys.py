"""The keys of DeepSpeed's config that dsparity understands: the type of each, and what a check does with it.

This does not say which keys DeepSpeed has. `vetting.py` asks the DeepSpeed under test.
"""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from dsparity.catalogue.traits import TRAITS
from dsparity.configs.reading import shown
from dsparity.schemas import spelling
from dsparity.schemas.errors import UsageError
from dsparity.schemas.training import Dtype

AUTO = "auto"
ZERO = "zero_optimization"


class Kind:
    """A type, with the words for it."""

    def __init__(self, wanted: str, annotation: Any) -> None:
        self.wanted = wanted
        self._adapter = TypeAdapter[Any](annotation, config=ConfigDict(strict=True, defer_build=True))

    def of(self, key: str, value: Any) -> Any:
        try:
            return self._adapter.validate_python(value)
        except ValidationError:
            # Hjson reads a value that it cannot make sense of as text, up to the end of the line.
            hint = ": a comma may be missing or extra" if isinstance(value, str) and set(value) & set(',:"}') else ""
            raise UsageError(f"`{key}` must be {self.wanted}, not {shown(value)}{hint}") from None


def one_of(*choices: str) -> Kind:
    return Kind(" or ".join(map(shown, choices)), Literal[choices])


_Number = Annotated[int | float, Field(ge=0)]
_Share = Annotated[_Number, Field(lt=1)]
#: 5e8 is one too.
_Whole = Annotated[int | Annotated[float, Field(multiple_of=1)], AfterValidator(lambda number: int(number))]

FLAG = Kind("true or false", bool)
TEXT = Kind("text", str)
NUMBER = Kind("a number, 0 or more", _Number)
SIZE = Kind("a whole number, 0 or more", Annotated[_Whole, Field(ge=0)])
COUNT = Kind("a whole number, 1 or more", Annotated[_Whole, Field(ge=1)])
STAGE = Kind("0, 1, 2 or 3", Annotated[_Whole, Field(ge=0, le=3)])
DEVICE = one_of("none", "cpu", "nvme")
SHARE = Kind("a number from 0 to below 1", _Share)
_BETAS = Kind("two numbers from 0 to below 1", Annotated[list[_Share], Field(min_length=2, max_length=2)])
#: DeepSpeed's schedulers also take a list, with a rate for each parameter group. A check has one group.
RATE = Kind(
    NUMBER.wanted, _Number | Annotated[list[_Number], Field(min_length=1), AfterValidator(lambda rates: rates[0])]
)


_DTYPE = Kind('"fp32", "bf16" or "fp16"', Annotated[Dtype, BeforeValidator(spelling.of_text)])


def _keys(section: str, kind: Kind, names: str) -> dict[str, Kind]:
    return {f"{section}.{name}".lstrip("."): kind for name in names.split()}


#: The reference follows these, or the check replaces them with values that suit its model.
FOLLOWED = {
    **_keys("", COUNT, "train_batch_size train_micro_batch_size_per_gpu gradient_accumulation_steps"),
    "gradient_clipping": NUMBER,
    **_keys("", _DTYPE, "communication_data_type data_types.grad_accum_dtype torch_autocast.dtype"),
    **_keys("", FLAG, "torch_autocast.enabled zero_force_ds_cpu_optimizer"),
    **_keys("bf16", FLAG, "enabled bf16_master_weights_and_grads bf16_optimizer_states"),
    **_keys("fp16", FLAG, "enabled fp16_master_weights_and_grads"),
    "fp16.loss_scale": NUMBER,
    "fp16.initial_scale_power": SIZE,
    **_keys("", TEXT, "optimizer.type scheduler.type scheduler.params.warmup_type"),
    **_keys("optimizer.params", NUMBER, "lr eps weight_decay dampening"),
    **_keys("optimizer.params", FLAG, "adam_w_mode torch_adam bias_correction amsgrad nesterov"),
    "optimizer.params.betas": _BETAS,
    "optimizer.params.momentum": SHARE,
    **_keys("scheduler.params", RATE, "warmup_min_lr warmup_max_lr cycle_min_lr cycle_max_lr lr_range_test_min_lr"),
    **_keys("scheduler.params", NUMBER, "warmup_min_ratio cos_min_ratio decay_lr_rate decay_mom_rate"),
    **_keys("scheduler.params", SHARE, "cycle_min_mom cycle_max_mom"),
    **_keys("scheduler.params", SIZE, "warmup_num_steps total_num_steps decay_step_size cycle_second_step_size"),
    **_keys("scheduler.params", SIZE, "cycle_first_stair_count cycle_second_stair_count"),
    **_keys("scheduler.params", COUNT, "cycle_first_step_size lr_range_test_step_size"),
    **_keys("scheduler.params", FLAG, "cycle_momentum lr_range_test_staircase"),
    "scheduler.params.lr_range_test_step_rate": NUMBER,
    "scheduler.params.last_batch_iteration": Kind("a whole number", Annotated[_Whole, Field(ge=-1)]),
    f"{ZERO}.stage": STAGE,
    **_keys(ZERO, DEVICE, "offload_optimizer.device offload_param.device"),
    **_keys(ZERO, TEXT, "offload_optimizer.nvme_path offload_param.nvme_path"),
    **_keys(ZERO, FLAG, "cpu_offload cpu_offload_param"),
    "aio.block_size": COUNT,
    **_keys("", COUNT, "sequence_parallel_size data_parallel_size"),
    "seq_parallel_communication_data_type": _DTYPE,
    "expert_parallel.enabled": FLAG,
    "expert_parallel.autoep_size": COUNT,
    "tensor_parallel.autotp_size": SIZE,
    **_keys("", TEXT, "expert_parallel.preset_model optimizer.params.ns_method"),
    **_keys("optimizer.params", NUMBER, "muon_lr adam_lr"),
}

#: Sizes in elements, which a check scales to its model.
SCALED = {
    **_keys(ZERO, SIZE, "reduce_bucket_size allgather_bucket_size sub_group_size stage3_prefetch_bucket_size"),
    **_keys(ZERO, SIZE, "stage3_param_persistence_threshold stage3_model_persistence_threshold"),
    **_keys(ZERO, SIZE, "stage3_max_live_parameters stage3_max_reuse_distance"),
    **_keys(f"{ZERO}.offload_param", SIZE, "buffer_size buffer_count max_in_cpu"),
}

#: These change how the work is done and must not change its result, so they are passed on and judged with the rest.
PASSED = {
    **_keys("", FLAG, "prescale_gradients zero_allow_untested_optimizer disable_allgather disable_python_gc"),
    "gradient_predivide_factor": Kind("a number above 0", Annotated[_Number, Field(gt=0)]),
    **_keys("fp16", FLAG, "auto_cast consecutive_hysteresis"),
    **_keys("fp16", NUMBER, "loss_scale_window hysteresis min_loss_scale"),
    **_keys("bf16", FLAG, "immediate_grad_update check_grad_overflow"),
    **_keys(ZERO, FLAG, "overlap_comm contiguous_gradients reduce_scatter allgather_partitions round_robin_gradients"),
    **_keys(ZERO, FLAG, "use_multi_rank_bucket_allreduce ignore_unused_parameters memory_efficient_linear"),
    **_keys(ZERO, FLAG, "stage3_gather_16bit_weights_on_model_save stage3_gather_fp16_weights_on_model_save"),
    **_keys(ZERO, FLAG, "stage3_use_all_reduce_for_fetch_params stage3_allgather_sequential override_module_apply"),
    **_keys(ZERO, FLAG, "load_from_fp32_weights parameter_alignment enable_sanity_checks cpu_offload_use_pin_memory"),
    **_keys(f"{ZERO}.offload_optimizer", FLAG, "pin_memory pipeline_read pipeline_write fast_init"),
    f"{ZERO}.offload_optimizer.buffer_count": SIZE,
    f"{ZERO}.offload_param.pin_memory": FLAG,
    f"{ZERO}.save_muon_momentum_buffer_in_memory": FLAG,
    **_keys("aio", COUNT, "queue_depth thread_count intra_op_parallelism"),
    **_keys("aio", FLAG, "single_submit overlap_events"),
    "checkpoint.tag_validation": TEXT,
}

#: These act only beside a part of a scenario that a check lacks.
_OF_SCENARIOS = (
    "checkpoint.",
    "activation_checkpointing.",
    "tensor_parallel.partition_config.",
    f"{ZERO}.pipeline_loading",
)
#: By key, the trait that tries it. A check passes on whatever the catalogue can judge.
OF_TRAITS = {
    key: trait
    for trait in TRAITS.values()
    for key in trait.change.get("settings", {})
    if not key.startswith(_OF_SCENARIOS)
}

#: Features, each with the value that turns it off.
OFF: dict[str, Any] = {
    **dict.fromkeys(_keys(ZERO, FLAG, "zero_quantized_weights zero_quantized_gradients"), False),
    f"{ZERO}.zero_quantized_nontrainable_weights": False,
    f"{ZERO}.zero_hpz_partition_size": 1,
    f"{ZERO}.mics_shard_size": -1,
    f"{ZERO}.mics_hierarchical_params_gather": False,
    f"{ZERO}.elastic_checkpoint": False,
    f"{ZERO}.legacy_stage1": False,
    f"{ZERO}.stage3_module_granularity_threshold": 0,
    f"{ZERO}.offload_optimizer.ratio": 1,
    f"{ZERO}.offload_optimizer.super_offload": False,
    "optimizer.legacy_fusion": False,
    "optimizer.params.bias_correction": True,
    "optimizer.params.amsgrad": False,
    "optimizer.params.nesterov": False,
    "optimizer.params.dampening": 0,
    "scheduler.params.last_batch_iteration": -1,
    "aio.use_gds": False,
    "checkpoint.load_universal": False,
    "checkpoint.use_node_local_storage": False,
    "compile.deepcompile": False,
    "tensor_parallel.autotp_size": 1,
    "expert_parallel.enabled": False,
    "optimizer.params.per_head_muon": False,
    "sparse_gradients": False,
    "gradient_allreduce_op": "mean",
}

#: These have no part in the arithmetic, and are left out for the reason given, unless `observers.py` keeps them.
DROPPED = {
    **dict.fromkeys(("tensorboard", "wandb", "csv_monitor", "comet"), "it is off"),
    **dict.fromkeys(
        (
            *("wall_clock_breakdown", "memory_breakdown", "dump_state", "log_level", "timers"),
            *("comms_logger", "flops_profiler", f"{ZERO}.log_trace_cache_warnings"),
        ),
        "it only logs",
    ),
    "steps_per_print": "it only logs; to judge a late step, a check moves the step count ahead to where it does",
    "autotuning": "a check starts no experiments",
    "elasticity": "the number of ranks is fixed",
    "dataloader_drop_last": "a check brings its own batches",
    "activation_checkpointing": "it acts only on a model that calls deepspeed.checkpointing",
}

_BY_TYPE = {bool: FLAG, int: SIZE, float: NUMBER}
_LIKE_TRAITS = {key: _BY_TYPE.get(type(trait.change["settings"][key])) for key, trait in OF_TRAITS.items()}
KINDS = (
    {key: kind for key, kind in _LIKE_TRAITS.items() if kind}
    | FOLLOWED
    | SCALED
    | PASSED
    | {"steps_per_print": NUMBER, "wall_clock_breakdown": FLAG}
)
_LEAVES = {*KINDS, *OF_TRAITS, *OFF, *DROPPED}
_SECTIONS = {key[:place] for key in _LEAVES for place, letter in enumerate(key) if letter == "."}
KNOWN = _LEAVES | _SECTIONS


def flatten(config: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, with the types checked. A section that dsparity does not understand stays whole."""
    flat: dict[str, Any] = {}
    _refuse_dots(config, "")
    for key, value in spelling.entries(config):
        section = key.rpartition(".")[0]
        if section and section not in _SECTIONS:
            continue
        if key in _SECTIONS and isinstance(value, dict):
            _refuse_dots(value, f"{key}.")
        elif key in _SECTIONS and value is not None:
            raise UsageError(f"`{key}` must be a section in braces, not {shown(value)}")
        elif value is not None or key == "gradient_clipping" or section == "optimizer.params":  # not optional
            if key in flat:
                raise UsageError(f"`{key}` is given twice, under two of its names")
            flat[key] = KINDS[key].of(key, value) if key in KINDS and value != AUTO else value
    return flat


def _refuse_dots(section: dict[str, Any], prefix: str) -> None:
    if key := next((prefix + name for name in section if "." in name), None):
        raise UsageError(f"DeepSpeed would ignore `{key}`: write it as a section within a section, without dots")


def suggestion(key: str, more: Iterable[str] = ()) -> str:
    """The end of a message about a key that is misspelt or in the wrong section; "" if it is like no other."""
    section, _, name = key.rpartition(".")
    others = [other.rpartition(".") for other in sorted({*KNOWN, *more} - {key})]
    beside = {last: head + dot + last for head, dot, last in others if head == section}
    close = [beside[found] for found in difflib.get_close_matches(name.strip().lower(), beside, n=1, cutoff=0.8)]
    # A `bf16` section that was copied from the `fp16` one is no slip.
    elsewhere = ["".join(parts) for parts in others if parts[2] == name and key not in KNOWN and section != "bf16"]
    return f": did you mean `{(elsewhere or close)[0]}`?" if close or elsewhere else ""
