"""Keeps gloo's threads from owning a rank's tensors while memory is metered.

A thread of gloo's wakes the caller when a collective is done, and only then drops its hold on the tensors. On a busy
machine that can be several layers later, and until then they count as alive. So gloo is lent the memory through views
that own nothing, and every tensor is released by the rank itself, in the order of its program.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future  # type: ignore[attr-defined]
from torch.profiler import record_function
from torch.utils._pytree import tree_leaves, tree_map_only

#: In a profile, the span of a collective. What gloo allocates in it is of no use after it.
SPAN = "dsparity::lent"
#: Never in a judged run, where waiting for each collective would hide a wait that DeepSpeed has left out.
enabled = False


class Lent(torch.Tensor):
    """A view of another tensor's memory that does not keep it alive."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]


def call(operator: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Runs a c10d collective to its end. The handle that it gives holds the tensors, as gloo's would."""
    tensors = [one for one in tree_leaves(arguments) if isinstance(one, torch.Tensor)]
    if not enabled or not all(one.is_cpu and one.layout == torch.strided for one in tensors):
        return operator(*arguments)
    with record_function(SPAN):
        result = operator(*tree_map_only(torch.Tensor, _lent, arguments))
        dist.Work.unbox(result[-1] if isinstance(result, tuple) else result).wait()
    done = torch.futures.Future[list[torch.Tensor]]()
    done.set_result(tensors)
    handle = _create_work_from_future(done).boxed()
    return (arguments[0], handle) if isinstance(result, tuple) else handle


def _lent(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    reach = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    memory = (ctypes.c_char * (reach * tensor.element_size())).from_address(tensor.data_ptr())
    flat = torch.frombuffer(memory, dtype=tensor.dtype)
    return torch.Tensor._make_subclass(Lent, flat.as_strided(tensor.shape, tensor.stride()))
