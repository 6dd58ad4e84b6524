"""Which ranks hold the same parameter, and whose gradients make up its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor

from dsparity.capture import shards

Ranks = tuple[int, ...]


@dataclass(frozen=True)
class Place:
    size: int
    #: The ranks over which its gradient is reduced.
    replicas: Ranks
    #: The ranks that hold it for other slices of the model, or for other stages of a pipeline, and this one.
    peers: Ranks
    #: Whether the peers each have a slice of it, and not all of it.
    is_sliced: bool = False
    #: Whether the peers' gradients are added to its own.
    is_tied: bool = False


def is_pipeline(engine: Any) -> bool:
    return bool(engine.pipeline_parallelism)


def is_sliced(parameter: Tensor) -> bool:
    return any(getattr(parameter, mark, False) for mark in ("model_parallel", "tensor_model_parallel"))


def sequence_ranks(engine: Any) -> int:
    return int(engine.sequence_parallel_size)


def batches(engine: Any) -> float:
    """Among how many the batch is divided. The ranks that share a sequence count as one."""
    return len(_replicas(engine)) / sequence_ranks(engine)


def places(engine: Any, parameters: Mapping[str, Tensor]) -> dict[str, Place]:
    replicas, slices = _replicas(engine), _slices(engine)
    ties = engine.module.get_tied_weights_and_groups() if is_pipeline(engine) else []
    tied = {id(weight): _ranks(group) for weight, group in ties}
    experts = {name: _ranks(group) for name, group in engine.expert_data_parallel_group.items()}

    def place(one: Any) -> Place:
        own = experts[one.group_name] if shards.is_expert(one) else replicas
        if hasattr(one, "ds_optim_param"):  # the frozen base of `OptimizedLinear`, of which each rank has its own part
            own = (dist.get_rank(),)
        if id(one) in tied:
            return Place(shards.size(one), own, tied[id(one)], is_tied=True)
        return Place(shards.size(one), own, slices, is_sliced(one))

    return {name: place(one) for name, one in parameters.items()}


def _replicas(engine: Any) -> Ranks:
    return _ranks(engine.mpu.get_data_parallel_group() if is_pipeline(engine) else engine.seq_data_parallel_group)


def _slices(engine: Any) -> Ranks:
    if engine.mp_world_size > 1:
        for name in ("get_tensor_model_parallel_group", "get_slice_parallel_group", "get_model_parallel_group"):
            if hasattr(engine.mpu, name):
                return _ranks(getattr(engine.mpu, name)())
    return (dist.get_rank(),)


def _ranks(group: Any) -> Ranks:
    return tuple(dist.get_process_group_ranks(shards.or_world(group)))
