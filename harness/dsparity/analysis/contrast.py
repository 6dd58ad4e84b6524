"""One scenario on two targets: measures it on both, and measures again before it believes what noise could explain."""

import re
import statistics
from collections.abc import Sequence

from pydantic import Field

from dsparity.analysis import precision, timing
from dsparity.analysis.changes import (
    KIND_WORDS,
    MEMORY_MARGINS,
    WORK_MARGINS,
    Change,
    calls_ratio,
    compare_records,
    crashed,
    of_figure,
)
from dsparity.analysis.reuse import Reuse
from dsparity.analysis.timing import Timing
from dsparity.processes.parent import Notify, ParentDied
from dsparity.runner.blame import Stopped
from dsparity.runner.interleaving import Dropped, StepTimes, interleave
from dsparity.runner.launcher import Target
from dsparity.runner.measure import measure
from dsparity.schemas.base import Data
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.evidence import Stop
from dsparity.schemas.fault import WHILE_TIMED
from dsparity.schemas.lines import Lines
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.verdict import STATUS_WORDS
from dsparity.verdicts.derivation import derived

#: How many launches must agree that times are the same, where one is not to be trusted.
_LAUNCHES_IF_IN_DOUBT = 3
#: These nearly repeat, so a change in one counts only if a second measurement shows it too.
_SEEN_TWICE = (*MEMORY_MARGINS, *WORK_MARGINS)
_OF_THE_DEVICE = re.compile(r"\b(cpu|cuda|gpus?|nccl|accelerator|get_accelerator|device string)\b", re.IGNORECASE)


class Contrast(Data):
    base: Record
    head: Record
    changes: tuple[Change, ...]
    #: None where the scenario was not timed.
    timing: Timing | None = None
    #: Those of the head that it ran.
    lines: Lines = Field(default_factory=dict)

    @property
    def has_judged(self) -> bool:
        """Whether either side came to a verdict on its numbers."""
        return any(one.status not in ("skip", "error") and not crashed(one) for one in (self.base, self.head))

    @property
    def is_worse(self) -> bool:
        return any(one.direction == "worse" for one in self.changes)

    @property
    def wants_a_gpu(self) -> bool:
        """Whether neither side came to a verdict on the CPU, and DeepSpeed's words on the base name the device."""
        said = " ".join((self.base.reason, *self.base.notes))
        on_cpu = self.head.provenance.placement.device == "cpu" and self.base.stopped_by != "version"
        is_told = self.is_worse or "error" in (self.base.status, self.head.status)
        return on_cpu and not (self.has_judged or is_told) and bool(_OF_THE_DEVICE.search(said))

    @property
    def standing_defect(self) -> str | None:
        """A listed one that both sides have, and that keeps the rest of the scenario from being judged."""
        shared = (name for name in self.head.defects if name in self.base.defects)
        return next(shared, None) if self.head.status == "fail" or crashed(self.head) else None

    @property
    def words(self) -> str:
        was, now = STATUS_WORDS[self.base.status], STATUS_WORDS[self.head.status]
        if self.head.carried_from:
            return f"{was}, and the change cannot reach it"
        worse = dict.fromkeys(KIND_WORDS[change.kind] for change in self.changes if change.direction == "worse")
        statuses = f"{was} on both sides" if was == now else f"{was} on BASE, and {now} on HEAD"
        return f"{statuses}; worse on HEAD: {', '.join(worse)}" if worse else statuses


def contrast(
    scenario: Scenario,
    base: Target,
    head: Target,
    notify: Notify = lambda _: None,
    known: Record | None = None,
    reuse: Reuse | None = None,
    traced: bool = True,
) -> Contrast:
    """All but time on the clock. `known` is the base's record, where the caller has it. Without `reuse`, both run."""
    was, lines = known, Lines() if traced else None
    if reuse and not reuse.obstacle:
        if not reuse.base.traces.get(scenario, timed=False):
            was = reuse.base.measure(scenario, base, notify, timed=False)
        if both := reuse.records(scenario, timed=False):
            return Contrast(base=both[0], head=both[1], changes=compare_records(*both))
    was = was or measure(scenario, base, notify, timed=False)
    now = (reuse.head.measure if reuse else measure)(scenario, head, notify, timed=False, lines=lines)
    changes = compare_records(was, now)
    if any(change.measure in _SEEN_TWICE for change in changes):
        first, second = (measure(scenario, target, notify, timed=False) for target in (base, head))
        # A second try that measured nothing, perhaps for want of memory, takes nothing back.
        if (first.status, second.status) == (was.status, now.status):
            recurring = {(change.measure, change.direction) for change in compare_records(first, second)}
            changes = tuple(
                one for one in changes if one.measure not in _SEEN_TWICE or (one.measure, one.direction) in recurring
            )
    changes += tuple(precision.losses(scenario, (was, now), (base, head), notify))
    return Contrast(base=was, head=now, changes=changes, lines=lines or {})


def with_time(
    found: Contrast, scenario: Scenario, base: Target, head: Target, notify: Notify = lambda _: None, among: int = 1
) -> Contrast:
    """Adds step time, if both sides ran to the end. `among` is the number of scenarios being compared."""
    if found.head.carried_from or any(record.stopped_by or crashed(record) for record in (found.base, found.head)):
        return found
    if found.head.is_emulated or not scenario.has_steps:  # an emulated step's time is the emulation's
        return found
    calls = calls_ratio(found.base.metrics, found.head.metrics)
    launches: list[StepTimes] = []
    verdict = None
    try:
        while verdict is None:
            launches.append(_launch(scenario, base, head, notify, swapped=len(launches) % 2 == 1))
            # A count of calls has no noise, so one that moved makes this scenario a suspect and not one of a crowd.
            verdict = timing.judge(
                scenario.id,
                launches,
                among=1 if calls else among,
                fewest=_LAUNCHES_IF_IN_DOUBT if calls or scenario.large or base.launcher.exclusive else 1,
            )
    except Dropped as dropped:
        return _cut_short(found, dropped.side, dropped.stop, len(launches))
    except (HarnessError, OSError) as error:
        return _cut_short(found, 1, Stopped("error", str(error)), len(launches))

    if calls:
        verdict = verdict.replace(reason=f"{verdict.reason}, with {calls:.3g} times the Python calls")
    was, now = (
        _timed(record, [turns[side] for turns in launches]) for side, record in enumerate((found.base, found.head))
    )
    changes = found.changes
    if verdict.outcome in ("slower", "faster") and verdict.ratio and (seconds := was.metrics.step_seconds):
        changes += (of_figure(scenario.id, "time", "step_seconds", seconds, seconds * verdict.ratio, verdict.reason),)
    return found.replace(base=was, head=now, changes=changes, timing=verdict)


def _launch(scenario: Scenario, base: Target, head: Target, notify: Notify, swapped: bool) -> StepTimes:
    """Base's and head's step times. A launch that fails is tried once more with the base first, to tell whose fault.

    A crash of the head's that does not come again is still a crash.
    """
    try:
        if swapped:
            first, second = interleave(scenario, head, base, notify)
            return second, first
        return interleave(scenario, base, head, notify)
    except ParentDied:
        return interleave(scenario, base, head, notify)
    except Dropped as dropped:
        times, fault = interleave(scenario, base, head, notify), dropped.stop.fault
        if dropped.side == (0 if swapped else 1) and fault and fault.symptom != "deadline":
            raise Dropped(1, dropped.stop) from dropped
        return times


def _timed(record: Record, samples: Sequence[tuple[float, ...]]) -> Record:
    median = statistics.median(seconds for launch in samples for seconds in launch)
    return record.replace(metrics=record.metrics.replace(step_seconds=median, step_samples=tuple(samples)))


def _cut_short(found: Contrast, side: int, stop: Stopped, launches: int) -> Contrast:
    """A timing launch takes more steps than the judged run, so it can meet a crash that the other did not."""
    reason = f"{WHILE_TIMED}{stop.reason}"
    if side == 0 and stop.fault:  # the head did not get as far, so nothing says that it does better
        timed = Timing(
            scenario=found.head.id, outcome="inconclusive", launches=launches, reason=f"BASE failed {reason}"
        )
        return found.replace(timing=timed)
    records = [found.base, found.head]
    record = records[side]
    faults = [stop.fault.replace(message=reason, while_timed=True)] if stop.fault else []
    evidence = record.evidence.replace(stop=None if stop.fault else Stop(cause="error", reason=reason))
    records[side] = derived(
        record.replace(faults=(*record.faults, *faults), evidence=evidence, detail=stop.detail, settled=bool(faults))
    )
    verdict = [change for change in compare_records(*records) if change.measure == "status"]
    costs = [change for change in found.changes if change.measure != "status"]
    return found.replace(base=records[0], head=records[1], changes=(*verdict, *costs))
