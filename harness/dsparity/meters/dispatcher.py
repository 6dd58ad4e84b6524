"""Traffic on gloo, counted where every collective passes: the c10d operators of PyTorch's dispatcher.

A kernel on those operators sees calls from any thread and from compiled graphs, which a dispatch mode would not.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from dsparity.meters import lending
from dsparity.meters.traffic import DTYPE_NAMES, Collective
from dsparity.schemas.measurement import Operation

#: Each operator, its operation, and the position of the argument that holds the whole buffer.
_OPERATORS: dict[str, tuple[Operation, int]] = {
    "allreduce_": ("all_reduce", 0),
    "allreduce_coalesced_": ("all_reduce", 0),
    "allgather_": ("all_gather", 0),
    "_allgather_base_": ("all_gather", 0),
    "allgather_coalesced_": ("all_gather", 0),
    "allgather_into_tensor_coalesced_": ("all_gather", 0),
    "reduce_scatter_": ("reduce_scatter", 1),
    "_reduce_scatter_base_": ("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1),
    "alltoall_": ("all_to_all", 1),
    "alltoall_base_": ("all_to_all", 1),
    "broadcast_": ("broadcast", 0),
    "reduce_": ("reduce", 0),
    "gather_": ("gather", 1),
    "scatter_": ("scatter", 0),
    "send": ("send", 0),
    "recv_": ("recv", 0),
    "recv_any_source_": ("recv", 0),
    "barrier": ("barrier", 0),
}


@contextlib.contextmanager
def counting() -> Iterator[list[Collective]]:
    """The list grows with each collective issued inside the block. There, gloo's threads own no tensor."""
    collectives: list[Collective] = []
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def kernel(name: str, keys: Any, *arguments: Any, **options: Any) -> Any:
        collectives.append(collective := _describe(name, arguments))
        operator = functools.partial(getattr(torch.ops.c10d, name).default.redispatch, keys & below, **options)
        # These two wait for one peer, who may not be ready, and use no thread of gloo's.
        return operator(*arguments) if collective.operation in ("send", "recv") else lending.call(operator, arguments)

    with torch.library._scoped_library("c10d", "IMPL") as library:
        for name in _OPERATORS:
            library.impl(name, functools.partial(kernel, name), "BackendSelect", with_keyset=True)
        yield collectives


def _describe(name: str, arguments: tuple[Any, ...]) -> Collective:
    operation, position = _OPERATORS[name]
    group = dist.ProcessGroup.unbox(next(item for item in arguments if isinstance(item, torch.ScriptObject)))
    tensors = list(_flatten(arguments[position]))
    if operation == "barrier" or not tensors:
        return Collective(operation, "none", 0, 0, group.size())
    elements = sum(tensor.numel() for tensor in tensors) * (group.size() if operation in ("gather", "scatter") else 1)
    kept = None
    if name == "alltoall_":
        kept = tensors[group.rank()].numel()
    elif name == "alltoall_base_" and (splits := arguments[4]) and elements:
        kept = elements * splits[group.rank()] // sum(splits)
    dtype = str(tensors[0].dtype).removeprefix("torch.")
    stream = None if tensors[0].is_cpu else torch.accelerator.current_stream().stream_id
    itemsize = tensors[0].element_size()
    return Collective(operation, DTYPE_NAMES.get(dtype, dtype), itemsize, elements, group.size(), kept, stream)


def _flatten(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    else:
        for item in value:
            yield from _flatten(item)
