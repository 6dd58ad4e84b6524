"""The host's work in a step, counted. A count repeats where a time does not, and so shows a change of a few percent."""

import functools
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dsparity.meters import places
from dsparity.meters.places import Place

#: Nanoseconds for each thing that is counted, on a nominal core. docs/figures.md says how they were fitted.
WEIGHTS = {"lines": 250.0, "operators": 4500.0, "bytes": 0.2, "synchronisations": 0.0}
_READS_A_VALUE = {"aten::_local_scalar_dense", "aten::nonzero", "aten::equal"}


class Count(TorchDispatchMode):
    """Of one step, by place. The harness's own lines are left out, so that a new dsparity counts as an old one did."""

    supports_higher_order_operators = True

    def __init__(self, step: Callable[[], object], *, clocked: bool = False) -> None:
        super().__init__()
        self.counts: dict[Place, Counter[str]] = defaultdict(Counter)
        #: Swollen by the counting, and so good only for setting one DeepSpeed against another.
        self.seconds: dict[Place, float] = defaultdict(float)
        self._place, self._clocked, self._since = places.OUTSIDE, clocked, time.perf_counter()
        self._in_operator = False
        # On CUDA, backward would otherwise run on a thread that is not traced.
        with torch.autograd.set_multithreading_enabled(False), self:
            outer = sys.gettrace()
            sys.settrace(self._enter)
            try:
                step()
            finally:
                sys.settrace(outer)

    @property
    def totals(self) -> dict[str, int]:
        return {name: sum(own[name] for own in self.counts.values()) for name in WEIGHTS}

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outer, self._in_operator = self._in_operator, True
        try:
            result = func(*args, **(kwargs or {}))
            own, name = self.counts[self._place], func.name()
            own["operators"] += 1
            own["synchronisations"] += name in _READS_A_VALUE
            if not (getattr(func, "is_view", True) or "empty" in name):
                tensors = {id(one): one for one in tree_leaves((args, kwargs, result)) if isinstance(one, torch.Tensor)}
                own["bytes"] += sum(one.numel() * one.element_size() for one in tensors.values() if one.is_cpu)
            return result
        finally:
            self._in_operator = outer

    def _enter(self, frame: FrameType, _event: str, _argument: object) -> Any:
        if self._in_operator:
            return None
        outer = self._place
        self._move(places.within(outer, frame.f_code))
        own, frame.f_trace_lines = self.counts[self._place], _counts(frame.f_code)

        def follow(_frame: FrameType, event: str, _argument: object) -> Any:
            if event == "line":
                own["lines"] += 1
            elif event == "return":
                self._move(outer)
            return follow

        return follow

    def _move(self, place: Place) -> None:
        if self._clocked and place != self._place:
            now = time.perf_counter()
            self.seconds[self._place] += now - self._since
            self._since = now
        self._place = place

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's wrapper for that would be counted with each operator


@functools.cache
def _counts(code: CodeType) -> bool:
    """Not what torch runs only to tell this meter of an operator."""
    return not (places.is_harness(code) or re.search(r"/torch/(_ops.py|_library/|utils/_python_d)", code.co_filename))


def microseconds(counts: dict[str, int]) -> int:
    return round(sum(weight * counts.get(name, 0) for name, weight in WEIGHTS.items()) / 1000)


def on_the_device(step: Callable[[], object]) -> tuple[int, float]:
    """How many kernels and copies a step starts on the GPU, and the seconds that they take, without NCCL's waiting."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        step()
        torch.cuda.synchronize()
    events = [one for one in profiler.events() or () if one.device_type == torch.autograd.DeviceType.CUDA]
    return len(events), sum(one.device_time for one in events if "nccl" not in one.name.lower()) / 1e6
