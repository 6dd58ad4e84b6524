"""Tries the planted faults, and finds the smallest gradient error that the rule detects."""

import bisect
import contextlib
from collections.abc import Iterator
from pathlib import Path

from dsparity.runner.launcher import Launcher, Target, open_target
from dsparity.runner.measure import measure
from dsparity.selection import catalogue
from dsparity.versions import specs
from trials import PINNED, planting
from trials.exam.faults import BF16, PLAIN, Planted
from trials.exam.marks import Mark, compared, of_verdict

_HANG_SECONDS = 20.0
_SIZES = [digit * 10.0**power for power in range(-7, 0) for digit in (1, 2, 5)]


class Examiner:
    def __init__(self, copy: planting.Copy, sound: Target, faulty: Target) -> None:
        self._copy, self._sound, self._faulty = copy, sound, faulty

    def examine(self, planted: Planted, timed: bool = True) -> Mark:
        """Without `timed` there is no plain run to check the loss against."""
        target, about = self._with(*planted.fault), planted.about
        scenario = catalogue()[planted.scenario]
        if planted.relative:
            return compared(about, scenario, self._sound, target, planted.reason)
        if planted.fault == ("hang",):
            target = target.with_settings(timeout=_HANG_SECONDS)
        if planted.lossy:
            scenario = scenario.replace(workload=scenario.workload.replace(lossy=True))
        with self._copy.lacking(*planted.lacking) if planted.lacking else contextlib.nullcontext():
            return of_verdict(about, measure(scenario, target, timed=timed), planted.reason)

    def is_quiet(self, scenario: str) -> bool:
        """Whether, with no fault on, it passes or shows only its known defect."""
        return measure(catalogue()[scenario], self._with(), timed=False).status in ("pass", "known")

    def sensitivities(self) -> Iterator[tuple[str, float | None]]:
        """The smallest relative error, of 1, 2 or 5 times a power of ten, that fails."""
        for dtype, scenario in (("fp32", PLAIN), ("bf16", BF16)):
            for fault, about in (("all_scaled", "every gradient"), ("one_scaled", "one tensor's gradient")):
                yield f"{dtype}, {about}", self._smallest(scenario, fault)

    def _smallest(self, scenario: str, fault: str) -> float | None:
        def detects(size: float) -> bool:
            record = measure(catalogue()[scenario], self._with(fault, size), timed=False)
            return of_verdict(fault, record, r"^step \d+: gradient of ").caught

        first = bisect.bisect_left(_SIZES, True, key=detects)
        return _SIZES[first] if first < len(_SIZES) else None

    def _with(self, *fault: str | float) -> Target:
        self._copy.turn_on(*filter(None, [fault]))
        return self._faulty


@contextlib.contextmanager
def open_examiner(launcher: Launcher, root: Path) -> Iterator[Examiner]:
    copy, release = planting.Copy(root), specs.resolve(PINNED, None)
    with open_target(launcher, release) as sound, open_target(launcher, copy.tree) as faulty:
        yield Examiner(copy, sound, faulty)
