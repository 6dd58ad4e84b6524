"""Every private name of DeepSpeed's that the harness relies on.

A feature's presence is decided elsewhere, by its public mark. So a name that is missing here has been renamed:
that is the harness's fault, and is reported as an `error`, never as a `skip` or a `fail`.
"""

import importlib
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
}

#: The same for attributes of DeepSpeed's objects, as dotted paths.
_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "parameter.shard": ("ds_tensor",),
    "parameter.shard_size": ("ds_tensor.ds_numel",),
    "wrapper.inner": ("optimizer",),
    "wrapper.working_groups": ("fp16_groups",),
    "wrapper.masters": ("fp32_groups_flat", "fp32_groups"),
    "wrapper.offloads_optimizer": ("cpu_offload", "offload_optimizer"),
    "wrapper.offloads_parameters": ("offload_param",),
}


def find(name: str) -> Any:
    """A module-level function or class, or a module."""
    for location in _LOCATIONS[name]:
        module_name, _, attribute = location.partition(":")
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            continue
        if not attribute or hasattr(module, attribute):
            return getattr(module, attribute) if attribute else module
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
