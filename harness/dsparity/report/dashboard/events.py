"""The changes along a timeline. docs/dashboard.md states the rules."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from asv.step_detect import detect_steps

from dsparity.analysis.causes import by_cause
from dsparity.analysis.changes import Change, compare_records, of_figure
from dsparity.report.dashboard.timeline import History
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


def events_of(history: History) -> list[Event]:
    events: list[Event] = []
    # A scenario that was defined anew is not compared with its old self.
    records = [(index, record) for index, record in enumerate(history) if record]
    for _, run in itertools.groupby(records, key=lambda item: item[1].fingerprint):
        alike = dict(run)
        found = list(_between_neighbours(alike))
        timed = {event.at for event in found if event.measure == "step_seconds"}
        events += [*found, *(step for step in _steps_in_time(alike) if step.at not in timed)]
    return events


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


def _between_neighbours(records: dict[int, Record]) -> Iterator[Event]:
    """An error hides no verdict and a crash no figure: each is compared with the last record that had one."""
    judged: int | None = None
    metered: int | None = None
    interrupted = False
    for index, record in records.items():
        silent = record.status == "error" or record.is_skipped_by_machine
        changes = {base: compare_records(records[base], record) for base in {judged, metered} if base is not None}
        if judged is not None and not (silent and interrupted):
            for change in changes[judged]:
                if change.measure == "status" and change.direction != "standing":
                    wrong = records[judged] if change.direction == "better" else record
                    excess = max((fault.excess for fault in wrong.faults if fault.excess), default=None)
                    excess = excess if change.kind == "parity" else None
                    yield Event(**dict(change), since=judged, at=index, excess=excess)
        interrupted = silent
        if not silent:
            judged = index
        if not silent and (record.metrics.traffic_bytes is not None or record.metrics.host_bytes is not None):
            if metered is not None:
                figures = (change for change in changes[metered] if change.measure != "status")
                yield from (Event(**dict(change), since=metered, at=index) for change in figures)
            metered = index


def _steps_in_time(records: dict[int, Record]) -> Iterator[Event]:
    """asv's fit of levels to the step times. A level of one commit is an outlier, unless it is the first or last."""
    measured = {index: record for index, record in records.items() if not record.carried_from}
    times = {index: seconds for index, record in measured.items() if (seconds := record.metrics.step_seconds)}
    indices = list(times)
    levels = [
        (indices[left], indices[right - 1], value, scatter)
        for left, right, value, _, scatter in detect_steps(list(times.values()))
        if right - left > 1 or left == 0 or right == len(indices)
    ]
    for (_, since, was, before), (at, _, now, after) in itertools.pairwise(levels):
        if max(now / was, was / now) > _STEP_FACTOR and abs(now - was) > _STEP_SCATTERS * (before + after):
            reason = "a step takes longer" if now > was else "a step takes less time"
            change = of_figure(records[at].id, "time", "step_seconds", was, now, reason)
            yield Event(**dict(change), since=since, at=at, confirmed=False)
