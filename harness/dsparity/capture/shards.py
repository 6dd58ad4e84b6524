"""Finds this rank's own part of each weight, master weight and optimizer state. Nothing here communicates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dsparity.capture.engine_state import basic_optimizer
from dsparity.capture.internals import Internals

internals = Internals(
    __name__,
    working=("bit16_groups", "bf16_groups", "fp16_groups"),
    flat=("bit16_groups_flat", "bf16_groups_flat"),
    partitions=("single_partition_of_fp32_groups", "fp32_groups_flat_partition", "fp32_partitioned_groups_flat"),
    sharers="real_dp_process_group",
    group_of="sub_group_to_group_id",
    whole_masters=("fp32_groups_flat", "fp32_groups"),
)


@dataclass(frozen=True)
class Span:
    """The elements of a flattened parameter that this rank holds."""

    start: int
    count: int
    #: The lowest of the ranks whose spans make up one whole copy.
    copy: int


@dataclass(frozen=True)
class Shard:
    """Where the optimizer keeps this rank's span of a parameter."""

    parameter: Tensor
    span: Span
    #: The tensor that the optimizer steps, and where the span starts in it.
    master: Tensor
    offset: int
    #: Its place among the optimizer's groups.
    group: int

    def cut(self, like_master: Tensor) -> Tensor:
        """The span, out of the master or its gradient."""
        if like_master.is_sparse:
            like_master = like_master.to_dense()
        return like_master.detach().reshape(-1)[self.offset : self.offset + self.span.count]

    @property
    def is_in_memory(self) -> bool:
        """A master that is swapped to NVMe is empty between its steps."""
        return self.master.numel() >= self.offset + self.span.count


def or_world(group: Any) -> Any:
    """DeepSpeed writes None for all ranks."""
    return group or dist.group.WORLD


def size(parameter: Tensor) -> int:
    return int(getattr(parameter, "ds_numel", parameter.numel()))


def is_partitioned(parameter: Tensor) -> bool:
    """Whether stage 3 has it, gathered or not."""
    return getattr(parameter, "ds_tensor", None) is not None


def is_expert(parameter: Tensor) -> bool:
    return not getattr(parameter, "allreduce", True)


def is_placeholder(value: Any) -> bool:
    """Whether it is a parameter of stage 3 that is not gathered, and so is empty."""
    return isinstance(value, Tensor) and is_partitioned(value) and value.numel() < size(value)


def span_of(parameter: Any) -> Span:
    """Of the working weight."""
    if not is_partitioned(parameter):
        return Span(0, parameter.numel(), dist.get_rank())
    group, length = or_world(parameter.ds_process_group), parameter.ds_tensor.ds_numel
    start = min(dist.get_rank(group) * length, size(parameter))
    return Span(start, min(length, size(parameter) - start), dist.get_global_rank(group, 0))


def held(tensor: Any) -> Tensor | None:
    """The values in `span_of` a working weight or a buffer. None where they are on NVMe, or were never made."""
    if not is_partitioned(tensor):
        return None if tensor.is_meta or torch.nn.parameter.is_lazy(tensor) else tensor.data
    if tensor.ds_tensor.final_location == "nvme":
        return None
    return tensor.ds_tensor.data.reshape(-1)[: span_of(tensor).count]


def with_padding(tensor: Any) -> Tensor:
    """This rank's part of a working weight or a buffer, as a checkpoint has it."""
    return tensor.ds_tensor if is_partitioned(tensor) else tensor.data


def working(shard: Shard) -> Tensor | None:
    """The working weight's values in the master's span."""
    values, start = held(shard.parameter), shard.span.start - span_of(shard.parameter).start
    return None if values is None else values.reshape(-1)[start : start + shard.span.count]


def is_known(engine: Any) -> bool:
    """Whether `of` can read its optimizer. A subclass may step in another way, so only the exact classes count."""
    return not is_wrapped(engine) or type(engine.optimizer).__name__ in _LAYOUTS


def is_wrapped(engine: Any) -> bool:
    """Whether the optimizer steps master weights, and not the model's own."""
    return basic_optimizer(engine) is not engine.optimizer


def is_sharded(engine: Any) -> bool:
    return is_wrapped(engine) and _LAYOUTS[type(engine.optimizer).__name__] is not _whole


def of(engine: Any) -> list[Shard]:
    """One for each parameter that the engine updates, though this rank's span of it may be empty.

    Under a wrapper, ask before the script can have rebound a parameter's `data`. The answer then stays true.
    """
    if is_wrapped(engine):
        return list(_LAYOUTS[type(engine.optimizer).__name__](engine.optimizer))
    groups = enumerate(engine.optimizer.param_groups)
    return [Shard(one, span_of(one), one, 0, index) for index, group in groups for one in group["params"]]


def optimizers(engine: Any) -> list[Any]:
    """Partial offload has a second one."""
    return [one for one in (basic_optimizer(engine), vars(engine.optimizer).get("backup_optimizer")) if one is not None]


def state_of(engine: Any, master: Tensor) -> dict[str, Any]:
    return next((one.state[master] for one in optimizers(engine) if one.state.get(master)), {})


def _flat(optimizer: Any) -> Iterator[Shard]:
    """A working weight is a view of its group's flat buffer, which the ranks' masters divide evenly."""
    parts = (internals.read(optimizer, name) for name in ("working", "flat", "partitions", "sharers"))
    for index, (members, flat, master, sharers) in enumerate(zip(*parts, strict=True)):
        group = or_world(sharers)
        first, copy = dist.get_rank(group) * master.numel(), dist.get_global_rank(group, 0)
        for member in members:
            place = member.storage_offset() - flat.storage_offset()
            start, end = (min(max(edge - place, 0), member.numel()) for edge in (first, first + master.numel()))
            offset = place + start - first if end > start else 0
            yield Shard(member, Span(start, end - start, copy), master, offset, index)


def _by_parameter(optimizer: Any) -> Iterator[Shard]:
    parts = (internals.read(optimizer, name) for name in ("working", "partitions"))
    for index, (members, master) in enumerate(zip(*parts, strict=True)):
        offset = 0
        for member in members:
            yield Shard(member, span_of(member), master, offset, internals.read(optimizer, "group_of")[index])
            offset += member.ds_tensor.ds_numel


def _whole(optimizer: Any) -> Iterator[Shard]:
    parts = (internals.read(optimizer, name) for name in ("working", "whole_masters"))
    for index, (members, masters) in enumerate(zip(*parts, strict=True)):
        offset = 0
        for place, member in enumerate(members):
            master, start = (masters, offset) if isinstance(masters, Tensor) else (masters[place], 0)
            yield Shard(member, span_of(member), master, start, index)
            offset += member.numel()


_LAYOUTS = {
    "DeepSpeedZeroOptimizer": _flat,
    "BF16_Optimizer": _flat,
    "DeepSpeedZeroOptimizer_Stage3": _by_parameter,
    "FP16_Optimizer": _whole,
    "FP16_UnfusedOptimizer": _whole,
}
