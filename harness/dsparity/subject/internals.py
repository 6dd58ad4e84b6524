"""Every private name of DeepSpeed's that the harness relies on.

A feature's presence is decided elsewhere, by its public mark. So a name that is missing here has been renamed:
that is the harness's fault, and is reported as an `error`, never as a `skip` or a `fail`.
"""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from dsparity.records.errors import HarnessError

#: What the harness calls a thing, and where versions have kept it, as `module:attribute`.
_LOCATIONS: dict[str, tuple[str, ...]] = {
    "has_comm_dtype": (
        "deepspeed.runtime.torch_autocast:has_comm_dtype",
        "deepspeed.runtime.torch_autocast:has_autocast_dtype",
    ),
    "get_comm_dtype": (
        "deepspeed.runtime.torch_autocast:get_comm_dtype",
        "deepspeed.runtime.torch_autocast:get_autocast_dtype",
    ),
    "latest_passes": ("deepspeed.compile.backend:next_passes",),
    "pass_times": ("deepspeed.compile.backend:opt_pass_times",),
    "offload_opt_states_counts": ("deepspeed.compile.passes.offload_adam_states:get_offload_op_stats",),
    "offload_activation_counts": ("deepspeed.compile.passes.offload_activation:get_offload_activation_stats",),
    "dc_handle": ("deepspeed.compile.util:dc_handle",),
    "fast_free_schedule": ("deepspeed.compile.list_schedule:fast_free_schedule",),
    "backfill_profile": ("deepspeed.compile.profilers.graph_profile:_backfill_missing_profile_metadata",),
    "is_profile_incomplete": ("deepspeed.compile.profilers.graph_profile:is_profile_incomplete",),
    "ProfilingResult": ("deepspeed.compile.profilers:ProfilingResult",),
    "record_profile": ("deepspeed.compile.backend:set_time_and_tensor_size",),
    "agree_on_profile": ("deepspeed.compile.backend:_sync_memory_profile_complete",),
    "ParameterManager": ("deepspeed.compile.graph_param:DSGraphParamManager",),
    "schedule_prefetch": ("deepspeed.compile.passes.prefetch:schedule_prefetch",),
    "create_predictor": ("deepspeed.compile.passes.prefetch:create_predictor",),
    "selective_gather": ("deepspeed.compile.passes.selective_gather:selective_gather",),
    "register_custom_ops": ("deepspeed.compile.inductor:register_custom_ops",),
    "check_autosp_compatibility": ("deepspeed.compile.custom_ops.sp_compat:_check_autosp_compatibility",),
    "prepare_autosp_inputs": ("deepspeed.compile.passes.sp_compile:prepare_autosp_inputs",),
    "apply_autosp": ("deepspeed.compile.passes.sp_compile:apply_autosp",),
    "find_input_ids": ("deepspeed.compile.util:get_input_id_node",),
    "find_labels": ("deepspeed.compile.util:get_label_id_node",),
    "find_position_ids": ("deepspeed.compile.util:get_position_id_node",),
}

#: The same for attributes of DeepSpeed's objects, as dotted paths.
_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "engine.sequence_group": ("seq_parallel_group",),
    "parameter.shard": ("ds_tensor",),
    "parameter.shard_size": ("ds_tensor.ds_numel",),
    "wrapper.inner": ("optimizer",),
    "wrapper.loss_scale": ("cur_scale", "loss_scale", "loss_scale_config.cur_scale"),
    "wrapper.flat_groups": ("bit16_groups_flat",),
    "wrapper.partitions": ("single_partition_of_fp32_groups",),
    "wrapper.sharers": ("real_dp_process_group",),
    "wrapper.working_groups": ("fp16_groups",),
    "wrapper.masters": ("fp32_groups_flat", "fp32_groups"),
    "wrapper.offloads_optimizer": ("cpu_offload", "offload_optimizer"),
    "wrapper.offloads_parameters": ("offload_param",),
}

#: The same for operators in `torch.ops`, as `namespace.name`.
_OPERATORS: dict[str, tuple[str, ...]] = {
    "gather": ("dc.allgather_param",),
    "wait": ("dc.wait_allgather",),
    "release": ("dc.release_param",),
    "all_to_all": ("autosp.all_to_all",),
}

#: The same for files, by their path in the package.
_FILES: dict[str, tuple[str, ...]] = {"dc_schemas": ("ops/csrc/compile/init.cpp",)}


def find(name: str) -> Any:
    """A module-level function or class, or a module."""
    module, attribute = _locate(name)
    return getattr(module, attribute) if attribute else module


def replace(name: str, value: Any) -> None:
    """Give a module-level name another value, for the rest of this process."""
    setattr(*_locate(name), value)


def operator(name: str) -> Any:
    """The default overload of an operator that has been defined."""
    import torch

    for path in _OPERATORS[name]:
        namespace, _, packet = path.partition(".")
        if hasattr(getattr(torch.ops, namespace), packet):
            return getattr(getattr(torch.ops, namespace), packet).default
    raise _moved(name, _OPERATORS[name])


def source(package: Path, name: str) -> str:
    """The text of a file in DeepSpeed's package."""
    for path in _FILES[name]:
        if (package / path).is_file():
            return (package / path).read_text()
    raise _moved(name, _FILES[name])


def _locate(name: str) -> tuple[ModuleType, str]:
    for location in _LOCATIONS[name]:
        module_name, _, attribute = location.partition(":")
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            continue
        if not attribute or hasattr(module, attribute):
            return module, attribute
    raise _moved(name, _LOCATIONS[name])


def read(owner: Any, name: str) -> Any:
    """An attribute of one of DeepSpeed's objects."""
    for path in _ATTRIBUTES[name]:
        value = owner
        for part in path.split("."):
            if not hasattr(value, part):
                break
            value = getattr(value, part)
        else:
            return value
    raise _moved(name, _ATTRIBUTES[name])


def _moved(name: str, tried: tuple[str, ...]) -> HarnessError:
    return HarnessError(f"DeepSpeed no longer has {' or '.join(tried)}: add its new name for {name!r} to {__name__}")
