"""Reads whole weights and optimizer state out of an engine, wherever this version and stage keep them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from torch import Tensor

from dsparity.capture.internals import Internals
from dsparity.schemas.errors import HarnessError

#: Attributes of DeepSpeed's optimizer wrappers. Autocast's scalers are reached from the engine.
internals = Internals(
    __name__,
    inner="optimizer",
    loss_scale=("cur_scale", "loss_scale", "loss_scale_config.cur_scale"),
    scaler="torch_autocast_z0_gradscaler",
    sharded_scaler="optimizer.torch_autocast_gradscaler",
    flat_groups="bit16_groups_flat",
    partitions="single_partition_of_fp32_groups",
    sharers="real_dp_process_group",
    working_groups="fp16_groups",
    masters=("fp32_groups_flat", "fp32_groups"),
)


def weights(engine: Any, parameter: Tensor, given: bool = True) -> list[Tensor]:
    """The working one and the master. `given` is False for one that the optimizer was not given."""
    working = working_weight(parameter)
    if getattr(engine, "zenflow", False):  # which steps the working one itself, and at stage 3 keeps it transposed
        return [working.t().contiguous() if hasattr(parameter, "ds_id") else working] * 2
    trained = given and parameter.requires_grad and working.numel()
    return [working, master_weight(engine, parameter) if trained else working]


def moments(engine: Any, parameter: Tensor, keys: tuple[str, ...]) -> list[Tensor]:
    if not getattr(parameter, "ds_numel", parameter.numel()):  # which the accessors do not know
        return [working_weight(parameter).float()] * len(keys)
    return [found for key in keys if parameter.requires_grad and (found := moment(engine, parameter, key)) is not None]


def working_weight(parameter: Tensor) -> Tensor:
    with deepspeed.zero.GatheredParameters([parameter]):
        return parameter.detach().clone()


def master_weight(engine: Any, parameter: Tensor) -> Tensor:
    if _accessors_mislead(engine):
        return _from_partitions(engine, parameter, lambda partition: partition)
    master = safe_get_full_fp32_param(parameter)
    if master is not None:
        return master
    holder, span = _unpartitioned(engine, parameter)
    return holder.detach().flatten()[span].view_as(parameter)


def moment(engine: Any, parameter: Tensor, key: str) -> Tensor | None:
    if _accessors_mislead(engine):
        return _from_partitions(engine, parameter, lambda partition: basic_optimizer(engine).state[partition][key])
    state = safe_get_full_optimizer_state(parameter, key)
    if state is not None:
        return state
    holder, span = _unpartitioned(engine, parameter)
    state = basic_optimizer(engine).state.get(holder, {}).get(key)
    return None if state is None else state.flatten()[span].view_as(parameter)


def basic_optimizer(engine: Any) -> torch.optim.Optimizer:
    """The optimizer under DeepSpeed's wrapper, if there is a wrapper."""
    if isinstance(engine.optimizer, torch.optim.Optimizer):
        return engine.optimizer
    return internals.read(engine.optimizer, "inner")


def has_stepped(engine: Any) -> bool:
    """Whether the optimizer has moments to read."""
    return engine.global_steps > engine.skipped_steps and bool(basic_optimizer(engine).state)


def loss_scale(engine: Any) -> float | None:
    """None in the first releases with autocast, which scale the loss only under ZeRO."""
    if engine.fp16_enabled():
        return float(internals.read(engine.optimizer, "loss_scale"))
    if engine.zero_optimization():
        return internals.read(engine, "sharded_scaler").get_scale()
    return internals.read(engine, "scaler").get_scale() if _scales_without_zero() else None


def gradient_norm(engine: Any) -> float | None:
    norm = engine.get_global_grad_norm()
    return float(norm) if norm else None


def first_moments(engine: Any, keys: tuple[str, ...]) -> list[Tensor]:
    """This rank's part of them. `keys` are those of the optimizer's state."""
    return [state[key] for state in basic_optimizer(engine).state.values() for key in keys[:1] if key in state]


@functools.cache
def _scales_without_zero() -> bool:
    return "GradScaler" in inspect.getsource(deepspeed.runtime.engine)


def _accessors_mislead(engine: Any) -> bool:
    """At stages 1 and 2 they can miss later groups' state, and ignore round-robin order. Both have scenarios."""
    if type(engine.optimizer).__name__ != "DeepSpeedZeroOptimizer":
        return False
    return len(engine.optimizer.param_groups) > 1 or bool(engine.zero_round_robin_gradients())


def _from_partitions(engine: Any, parameter: Tensor, pick: Callable[[Tensor], Tensor]) -> Tensor:
    """A working weight is a view of its group's flat buffer, which the ranks' master partitions mirror."""
    parts = (internals.read(engine.optimizer, part) for part in ("flat_groups", "partitions", "sharers"))
    for flat, partition, sharers in zip(*parts, strict=True):
        if flat.untyped_storage().data_ptr() == parameter.untyped_storage().data_ptr():
            own = pick(partition).detach().to(parameter.device)
            everyones = [torch.empty_like(own) for _ in range(dist.get_world_size(sharers))]
            dist.all_gather(everyones, own, group=sharers)
            start = parameter.storage_offset() - flat.storage_offset()
            return torch.cat(everyones).narrow(0, start, parameter.numel()).view_as(parameter)
    raise HarnessError("a parameter is in none of the optimizer's flat buffers")


def _unpartitioned(engine: Any, parameter: Tensor) -> tuple[Tensor, slice]:
    """Without ZeRO the public accessors give None. Find the tensor that the optimizer steps, and our part of it."""
    if basic_optimizer(engine) is engine.optimizer:
        return parameter, slice(None)
    groups = internals.read(engine.optimizer, "working_groups")
    for group, masters in zip(groups, internals.read(engine.optimizer, "masters"), strict=True):
        start = 0
        for index, member in enumerate(group):
            if member is parameter:
                flat = isinstance(masters, Tensor)
                return (masters, slice(start, start + member.numel())) if flat else (masters[index], slice(None))
            start += member.numel()
    raise HarnessError("a parameter is in none of the optimizer's groups")
