"""Judges a script by watching every one of its first steps."""

import math
import time
from collections.abc import Callable

import deepspeed
import torch.distributed as dist

from dsparity.parity.rule import Checker
from dsparity.processes import process
from dsparity.processes.group import Group
from dsparity.processes.job import RAISED_BY
from dsparity.schemas.errors import HarnessError
from dsparity.watcher import naming
from dsparity.watcher.events import Checked, Event, Finding
from dsparity.watcher.report import Report
from dsparity.watcher.session import Session

#: A script is stopped after the most steps or seconds, or sooner once it has had both the least steps and `_SECONDS`.
_LEAST_STEPS, _MOST_STEPS, _SECONDS, _MOST_SECONDS = 12, 100, 60.0, 400.0
_SECONDS_BETWEEN_NEWS = 5.0


class Crash(Exception):
    """DeepSpeed's doing, though it was raised in the script's own code."""


class Judging:
    def __init__(self, group: Group) -> None:
        self._group, self._events = group, list[Event]()
        self._session = Session(self._events.append, every=1)

    def follow(self, go_on: Callable[[], bool], checker: Checker) -> None:
        """`go_on` runs the script until an engine has been made or has stepped, and says whether there is more."""
        self._tell("running the script up to its first step")
        started, told = time.monotonic(), -math.inf
        while go_on():
            steps, spent = self._session.steps, time.monotonic() - started
            if steps and spent > told + _SECONDS_BETWEEN_NEWS:
                self._tell(f"{steps} {'step' if steps == 1 else 'steps'} checked")
                told = spent
            applied = len({one.step for one in self._events if isinstance(one, Checked) and one.applied})
            is_long = steps >= _MOST_STEPS or (
                steps and spent > (_SECONDS if applied >= _LEAST_STEPS else _MOST_SECONDS)
            )
            has_failed = steps and any(isinstance(one, Finding) for one in self._events)
            if self._group.any(bool(is_long or has_failed or self._session.is_blind)):
                break
        self.conclude(checker)

    def conclude(self, checker: Checker, *, is_training: bool = True) -> None:
        """Without `is_training`, the program has checks of its own, and need apply no step."""
        self._session.guard.is_on = False
        events = [one for own in self._group.gather(self._events) for one in own]
        if events:
            _record(_folded(events), checker, is_training)

    def blamed(self, error: Exception) -> Exception:
        """What to raise in its place, so that it counts against DeepSpeed only if it is DeepSpeed's doing."""
        explained, report = self._session.explain(error), _folded(self._events)
        if isinstance(explained, Finding) and explained.symptom == "exception":
            return error
        report.add(explained)
        if not report.findings:
            return HarnessError(report.remarks("error")[-1])
        crash = Crash("; ".join([report.findings[0].message, *report.advice(report.findings[0])]))
        crash.add_note(f"{RAISED_BY}deepspeed")
        return crash

    def _tell(self, news: str) -> None:
        if self._group.rank == 0:
            process.tell(news)


def lend_process_group() -> None:
    """To a program that would make its own, and end it."""
    deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
    vars(dist).update(dict.fromkeys(("init_process_group", "destroy_process_group"), lambda *_, **__: None))


def _folded(events: list[Event]) -> Report:
    report = Report(naming.known_defects)
    for event in events:
        report.add(event)
    return report


def _record(report: Report, checker: Checker, is_training: bool) -> None:
    if report.status == "error" and is_training:
        raise HarnessError(report.remarks("error")[0])
    for finding in report.findings:
        place = f"engine {finding.engine}" if finding.engine and len(report.engines) > 1 else ""
        place = ", ".join(filter(None, [place, "" if finding.rank is None else f"rank {finding.rank}"]))
        checker.fault(words=f"{finding.words}{f', in {place}' if place else ''}", **naming.fault_fields(finding))
        checker.notes += report.advice(finding)
    checker.notes += report.remarks("note")
    if unjudged := report.unjudged if is_training else [*report.remarks("error"), *report.remarks("unjudged")]:
        checker.doubt(f"not judged: {'; '.join(unjudged)}")
    checker.steps += sorted({step for _, step in report.checked})
    if report.checked:
        checker.note_diff("gradient", max(one.distance for one in report.checked.values()))
