"""Reads whole weights and optimizer state out of an engine, wherever this version and stage keep them."""

from typing import Any

import deepspeed
import torch
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from torch import Tensor

from dsparity.records.errors import HarnessError
from dsparity.subject import internals


def working_weight(parameter: Tensor) -> Tensor:
    with deepspeed.zero.GatheredParameters([parameter]):
        return parameter.detach().clone()


def master_weight(engine: Any, parameter: Tensor) -> Tensor:
    master = safe_get_full_fp32_param(parameter)
    if master is not None:
        return master
    holder, span = _unpartitioned(engine, parameter)
    return holder.detach().flatten()[span].view_as(parameter)


def moment(engine: Any, parameter: Tensor, key: str) -> Tensor | None:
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
    return internals.read(engine.optimizer, "wrapper.inner")


def _unpartitioned(engine: Any, parameter: Tensor) -> tuple[Tensor, slice]:
    """Without ZeRO the public accessors give None. Find the tensor that the optimizer steps, and our part of it."""
    if basic_optimizer(engine) is engine.optimizer:
        return parameter, slice(None)
    groups = internals.read(engine.optimizer, "wrapper.working_groups")
    for group, masters in zip(groups, internals.read(engine.optimizer, "wrapper.masters"), strict=True):
        start = 0
        for index, member in enumerate(group):
            if member is parameter:
                flat = isinstance(masters, Tensor)
                return (masters, slice(start, start + member.numel())) if flat else (masters[index], slice(None))
            start += member.numel()
    raise HarnessError("a parameter is in none of the optimizer's groups")
