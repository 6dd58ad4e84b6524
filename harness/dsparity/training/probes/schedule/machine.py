"""Runs a graph that has the `dc` operators, in one process."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Interpreter
from torch.utils._pytree import tree_leaves

from dsparity.training.probes.schedule.private_names import internals


class Machine(Interpreter):
    """Each parameter has one buffer, which holds NaN until its wait and after its last release."""

    def __init__(self, graph: Graph, frees_views: bool = True) -> None:
        super().__init__(torch.nn.Module(), graph=graph)
        self._frees_views = frees_views
        self._operators = {
            internals.operator(name): getattr(self, f"_{name}") for name in ("gather", "wait", "release")
        }
        self._shards: dict[int, Tensor] = {}
        self._buffers: dict[int, Tensor] = {}
        self._releases: Counter[int] = Counter()
        #: By the address of a buffer that must not be read now, why not.
        self._barred: dict[int, str] = {}
        #: The parameters that have been read since their gathers, and are not released.
        self.held: set[int] = set()
        #: What the native op would not survive: each a symptom and its words.
        self.faults: list[tuple[str, str]] = []

    def take_as_shards(self, weights: Iterable[Tensor]) -> None:
        """Only a gather may then read them."""
        self._barred |= dict.fromkeys(map(_address, weights), "a weight that is never gathered")

    def call_function(self, target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if target not in self._operators and isinstance(target, torch._ops.OpOverload) and not target.is_view:
            read = {_address(one) for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)}
            self.faults += [
                ("not-gathered", f"{target} reads {self._barred[one]}") for one in read & self._barred.keys()
            ]
            self.held |= {key for key, one in self._buffers.items() if _address(one) in read - self._barred.keys()}
        return self._operators.get(target, target)(*args, **kwargs)

    def _gather(self, shard: Tensor, _: int, parameter: int, dtype: torch.dtype | None = None) -> Tensor:
        self._shards[parameter], self._buffers[parameter] = shard, torch.empty_like(shard, dtype=dtype)
        self._bar(parameter, "a weight before its gather has ended")
        return self._buffers[parameter]

    def _wait(self, buffer: Tensor, _: int, parameter: int) -> Tensor:
        self._barred.pop(_address(self._buffers[parameter].copy_(self._shards[parameter])), None)
        return buffer

    def _release(self, result: Tensor, _: int, parameter: int, users: int) -> Tensor:
        if not isinstance(result, Tensor):
            self.faults.append(("graph-raises", f"a release is given a {type(result).__name__}, and takes a tensor"))
        self._releases[parameter] += 1
        if self._releases[parameter] == users:
            if not self._frees_views:
                self._buffers[parameter].data = self._buffers[parameter].clone()
            self._bar(parameter, "a weight after its release")
            self.held.discard(parameter)
        return result

    def _bar(self, parameter: int, why: str) -> None:
        self._barred[_address(self._buffers[parameter].fill_(torch.nan))] = why


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
