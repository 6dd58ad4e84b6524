"""No training may hold more after each step than it did before."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import psutil

from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Metrics
from dsparity.schemas.training import BYTES
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import Hooks, Result
from dsparity.training.features.spec import Feature, always

if TYPE_CHECKING:
    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import Snapshot

#: Live tensors may grow by this share of the weights' bytes in a step, which leaves room for a list of losses.
LEAK = 0.01


class OpenFiles(Hooks):
    #: Before the first judged step, and after each.
    _open_files: tuple[int, ...] = ()

    def saw_step(self, results: list[Result]) -> None:
        self._open_files += (psutil.Process().num_fds(),)

    def end_judged_run(self, trained: Snapshot, checker: Checker) -> None:
        if len(counts := self._open_files) > 4 and all(before < after for before, after in pairwise(counts)):
            checker.fault("leak", f"leak: open files grow in every step, from {counts[0]} to {counts[-1]}", "memory")


class NoGrowth(Expects):
    def cost_faults(self, metrics: Metrics, config: dict[str, Any]) -> Iterator[Fault]:
        allowed = LEAK * self.training.model.parameters * BYTES[self.training.precision.weights]
        if (growth := metrics.growth_bytes or 0) > allowed:
            message = f"leak: live tensors grow by {growth:,} bytes a step (allowed {allowed:,.0f})"
            yield Fault(kind="memory", symptom="leak", message=message, excess=growth / allowed)


FEATURES = (Feature(when=always, hooks=OpenFiles, expects=NoGrowth),)
