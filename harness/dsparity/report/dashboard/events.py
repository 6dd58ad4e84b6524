"""The changes along a timeline. docs/dashboard.md states the rules."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from asv.step_detect import detect_steps
from pydantic import BaseModel, Field

from dsparity.analysis.causes import by_cause
from dsparity.analysis.changes import Change, compare_records, of_figure
from dsparity.report.dashboard.drift import Drift
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record

#: Two levels of step time must differ by this factor, as on asv's regressions page.
_STEP_FACTOR = 1.25
#: They must also lie this many times their scatter apart.
_STEP_SCATTERS = 2.0
_ORDER = ("worse", "better", "standing", "new")
_OWN_FIELDS = {"scenario", "measure", "base", "head", "reason", "excess"}


class Event(Change):
    """A change that came after the commit at index `since`, and no later than the one at `at`."""

    since: int
    at: int
    #: How many times its bound the worst error was, on whichever side was wrong.
    excess: float | None = None
    #: False for a step in time that nothing but the clock saw.
    confirmed: bool = True
    #: Whether it came a little at a time, over the whole range.
    gradual: bool = False
    #: Unlike a change's, it is stored: events are grouped by it.
    fault: Fault | None = None


class Trail(BaseModel):
    """One scenario's changes so far, and what its next record is compared with.

    An error hides no verdict and a crash no figure: each is compared with the last record that had one.
    """

    scenario: str = ""
    definition: str | None = None
    found: list[Event] = Field(default_factory=list)
    #: The step times since it was last defined anew, by commit.
    times: dict[int, float] = Field(default_factory=dict)
    judged: int | None = None
    metered: int | None = None
    interrupted: bool = False
    drift: Drift = Field(default_factory=Drift)

    def add(self, index: int, record: Record, earlier: Callable[[int], Record | None]) -> None:
        if record.definition != self.definition:  # a scenario that was defined anew is not compared with its old self
            self.found, self.times, self.judged, self.metered = self.events(), {}, None, None
            self.drift = Drift()
        self.scenario, self.definition = record.id, record.definition
        if record.metrics.step_seconds and not record.carried_from:
            self.times[index] = record.metrics.step_seconds
        silent = record.status == "error" or record.is_skipped_by_machine
        bases = {at: base for at in {self.judged, self.metered} if at is not None and (base := earlier(at))}
        changes = {at: compare_records(base, record) for at, base in bases.items()}
        if self.judged in bases and not (silent and self.interrupted):
            # What only the stricter of two rules finds is no change of DeepSpeed's.
            alike = bases[self.judged].evidence.rule == record.evidence.rule
            for change in changes[self.judged]:
                is_news = change.direction != "standing" or change.base != change.head
                if change.measure == "status" and is_news and (alike or change.kind == "lost"):
                    wrong = bases[self.judged] if change.direction == "better" else record
                    excess = max((fault.excess for fault in wrong.faults if fault.excess), default=None)
                    excess = excess if change.kind == "parity" else None
                    self.found.append(Event(**dict(change), since=self.judged, at=index, excess=excess))
        self.interrupted = silent
        if not silent:
            self.judged = index
        if not silent and (record.metrics.traffic_bytes is not None or record.metrics.host_bytes is not None):
            if self.metered in bases:
                figures = (change for change in changes[self.metered] if change.measure != "status")
                self.found += [Event(**dict(change), since=self.metered, at=index) for change in figures]
            jumps = {event.measure for event in self.found if event.at == index}
            for since, change in self.drift.add(index, record, jumps):
                self._add_gradual(Event(**dict(change), since=since, at=index, gradual=True))
            self.metered = index

    def _add_gradual(self, event: Event) -> None:
        """A creep that goes on is one change."""
        same = event.measure, event.direction, event.since
        begun = next((one for one in self.found if one.gradual and (one.measure, one.direction, one.at) == same), None)
        if begun:
            self.found.remove(begun)
        self.found.append(event.replace(since=begun.since, base=begun.base) if begun else event)

    def events(self) -> list[Event]:
        timed = {event.at for event in self.found if event.measure == "step_seconds"}
        return [*self.found, *(step for step in _steps_in_time(self.scenario, self.times) if step.at not in timed)]


def grouped(events: Iterable[Event]) -> list[dict[str, Any]]:
    """Newest first, with one entry for each cause, however many scenarios show it."""

    def place(event: Event) -> tuple[int, int, int, bool]:
        return -event.at, _ORDER.index(event.direction), -event.since, event.confirmed

    return [
        group[0].model_dump(include={"since", "at", "kind", "direction", "confirmed", "gradual"})
        | {"race": bool(group[0].fault and group[0].fault.kind == "race")}
        | {"changes": [one.model_dump(include=_OWN_FIELDS) for one in group]}
        for _, together in itertools.groupby(sorted(events, key=place), key=place)
        for group in by_cause(together)
    ]


def _steps_in_time(scenario: str, times: dict[int, float]) -> Iterator[Event]:
    """asv's fit of levels to the step times. A level of one commit is an outlier, unless it is the first or last."""
    indices = list(times)
    levels = [
        (indices[left], indices[right - 1], value, scatter)
        for left, right, value, _, scatter in detect_steps(list(times.values()))
        if right - left > 1 or left == 0 or right == len(indices)
    ]
    since, was, before = levels[0][1:] if levels else (0, 0.0, 0.0)
    # Each is held against the level after the last change, so that many small steps add up to one.
    for at, last, now, after in levels[1:]:
        if max(now / was, was / now) > _STEP_FACTOR and abs(now - was) > _STEP_SCATTERS * (before + after):
            reason = f"over the commits on either side, a step takes {now / was:.2g} times as long"
            change = of_figure(scenario, "time", "step_seconds", was, now, reason)
            shown = change.replace(base=times[since], head=times[at])  # which are points of its chart
            yield Event(**dict(shown), since=since, at=at, confirmed=False)
            since, was, before = last, now, after
