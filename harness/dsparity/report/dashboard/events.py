"""The changes along a timeline. docs/dashboard.md states the rules."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from asv.step_detect import detect_steps
from pydantic import BaseModel, Field

from dsparity.analysis.causes import by_cause
from dsparity.analysis.changes import Change, compare_records, of_figure
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record

#: Two levels of step time must differ by this factor, as on asv's regressions page.
_STEP_FACTOR = 1.25
#: They must also lie this many times their scatter apart.
_STEP_SCATTERS = 2.0
_ORDER = ("worse", "better", "new")
_OWN_FIELDS = {"scenario", "measure", "base", "head", "reason", "excess"}


class Event(Change):
    """A change that came after the commit at index `since`, and no later than the one at `at`."""

    since: int
    at: int
    #: How many times its bound the worst error was, on whichever side was wrong.
    excess: float | None = None
    #: False for a step in time that nothing but the clock saw.
    confirmed: bool = True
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

    def add(self, index: int, record: Record, earlier: Callable[[int], Record | None]) -> None:
        if record.definition != self.definition:  # a scenario that was defined anew is not compared with its old self
            self.found, self.times, self.judged, self.metered = self.events(), {}, None, None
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
                if change.measure == "status" and change.direction != "standing" and (alike or change.kind == "lost"):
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
            self.metered = index

    def events(self) -> list[Event]:
        timed = {event.at for event in self.found if event.measure == "step_seconds"}
        return [*self.found, *(step for step in _steps_in_time(self.scenario, self.times) if step.at not in timed)]


def grouped(events: Iterable[Event]) -> list[dict[str, Any]]:
    """Newest first, with one entry for each cause, however many scenarios show it."""

    def place(event: Event) -> tuple[int, int, int, bool]:
        return -event.at, _ORDER.index(event.direction), -event.since, event.confirmed

    return [
        group[0].model_dump(include={"since", "at", "kind", "direction", "confirmed"})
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
    for (_, since, was, before), (at, _, now, after) in itertools.pairwise(levels):
        if max(now / was, was / now) > _STEP_FACTOR and abs(now - was) > _STEP_SCATTERS * (before + after):
            reason = "a step takes longer" if now > was else "a step takes less time"
            change = of_figure(scenario, "time", "step_seconds", was, now, reason)
            yield Event(**dict(change), since=since, at=at, confirmed=False)
