"""What differs between two records of one scenario. docs/gate.md states the rules."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import Field

from dsparity.defects.defect import listed
from dsparity.schemas.base import Data
from dsparity.schemas.fault import Fault, FaultKind
from dsparity.schemas.measurement import Metrics
from dsparity.schemas.record import Record
from dsparity.verdicts import excuses, naming, promises

Kind = Literal["parity", "crash", "time", "traffic", "memory", "lost"]
#: `standing` is broken on both sides. `new` has no result on the base to be compared with.
Direction = Literal["worse", "better", "standing", "new"]
KIND_WORDS: dict[Kind, str] = {
    "parity": "wrong numbers",
    "crash": "a crash or a hang",
    "time": "step time",
    "traffic": "traffic",
    "memory": "memory",
    "lost": "a lost feature",
}

_MIB = 2**20
#: By metric: what it is called, and the share and the amount that a difference must both exceed.
MEMORY_MARGINS: dict[str, tuple[str, float, float]] = {
    "state_bytes": ("the model's state", 0.01, 1024),
    "tensor_bytes": ("the peak of live tensors", 0.05, 4096),
    "gathered_share": ("the share of parameters gathered at once", 0, 0.05),
    "growth_bytes": ("the growth of live tensors in a step", 0.05, 1024),
    "gpu_bytes": ("the peak of GPU memory", 0.02, 32 * _MIB),
    # Most of a small rank's RSS is libraries, and what the allocator has not given back.
    "host_bytes": ("the peak of host memory", 0.10, 128 * _MIB),
}
#: A count of Python calls that moves by more than this factor is a change in the work that a step does.
CALLS_FACTOR = 1.05
#: The factor by which counted work must move. Calls stand in for it where a record has none.
WORK_MARGINS = {"step_work": 1.02, "python_calls": CALLS_FACTOR}
_COUNTS = {"lines": "Python lines", "operators": "torch operators", "bytes": "memory touched"}
#: Records were not timed side by side, so their launches must lie further apart than this factor.
_STORED_TIME_FACTOR = 1.2
#: A failure that stands is worse when it lies this many times further past its bound.
_DEEPER = 3.0

_KINDS: dict[FaultKind, Kind] = {"crash": "crash", "hang": "crash", "memory": "memory", "traffic": "traffic"}
_BROKEN = ("fail", "known")
#: The factors below which a rise in traffic does not stop a check. A gate holds it to the byte.
_SLIGHT = {"traffic_bytes": 1.01, "traffic_calls": 1.25}


class Growth(Data):
    """A part of a rise. A phase or a function is empty where the work is in none."""

    phase: str
    function: str
    share: float


class Change(Data):
    """One way in which a scenario differs. Those that are `worse` are the findings."""

    scenario: str
    kind: Kind
    direction: Direction
    #: `status`, or the name of a metric. `base` and `head` are its values.
    measure: str
    base: str | int | float
    head: str | int | float
    reason: str
    #: The same text for changes that may well have one cause.
    cause: str
    #: Where a rise in time or memory went, if that was looked into.
    where: tuple[Growth, ...] = ()
    #: The known defects that the side with the `fail` looks like.
    defects: tuple[str, ...] = ()
    #: The fault behind a change of status, where there is one.
    fault: Fault | None = Field(default=None, exclude=True)

    @property
    def signature(self) -> str:
        """Tells apart the ways of failing that one cause has."""
        return self.reason.removesuffix(self.fault.message) + self.fault.signature if self.fault else self.cause

    @property
    def is_slight(self) -> bool:
        """Whether it is a change of traffic that would not be felt in a real training."""
        return self.measure in _SLIGHT and self.factor is not None and self.factor < _SLIGHT[self.measure]

    @property
    def factor(self) -> float | None:
        """Head over base, where both are figures and the base is not 0."""
        if isinstance(self.base, str) or isinstance(self.head, str) or self.base <= 0:
            return None
        return self.head / self.base


def compare_records(base: Record, head: Record) -> tuple[Change, ...]:
    """Every change from `base` to `head`, the verdict's first. A figure that either side lacks is not compared."""
    kinds = (_of_verdict, _of_effects, _of_traffic, _of_memory, _of_time, _of_work)
    return tuple(change for of_kind in kinds for change in of_kind(base, head))


def crashed(record: Record) -> bool:
    return any(fault.stops for fault in record.faults)


def shows_a_fix(base: Record, head: Record) -> bool:
    """Of a head with no fault. Without a verdict on its numbers, it does not show that wrong ones are now right."""
    return head.status == "pass" or not any(fault.kind == "numbers" for fault in base.faults)


def _of_verdict(base: Record, head: Record) -> list[Change]:
    def change(direction: Direction, kind: Kind, record: Record, fault: Fault | None = None) -> Change:
        return Change(
            scenario=head.id,
            kind=kind,
            direction=direction,
            measure="status",
            base=base.status,
            head=head.status,
            reason=fault.message if fault else record.reason,
            cause=fault.cause if fault else record.signature,
            defects=record.defects if record.status == "fail" else (),
            fault=fault,
        )

    def of_faults(direction: Direction, record: Record, faults: Sequence[Fault] = ()) -> list[Change]:
        """One for each kind, so that to acknowledge one does not hide another."""
        firsts: dict[Kind, Fault] = {}
        for fault in faults or record.faults:
            firsts.setdefault(_KINDS.get(fault.kind, "parity"), fault)
        found = [change(direction, kind, record, fault) for kind, fault in firsts.items()]
        if record.status == "known" and faults:  # its reason may be of the fault that the base has too
            arrived = tuple(name for name in record.defects if name not in base.defects)
            return [one.replace(defects=arrived) for one in found]
        if record.status == "known" and len(found) == 1:  # its reason starts with the defect's name
            return [found[0].replace(reason=record.reason)]
        return found or [change(direction, "parity", record)]

    was, now = base.status, head.status
    if head.is_skipped_by_machine:
        return []
    if was in _BROKEN and now in _BROKEN:
        further = _further_faults(base, head)
        return of_faults("worse" if further else "standing", head, further)
    if "refusal" in (base.stopped_by, head.stopped_by) and was == now == "pass" and base.stopped_by != head.stopped_by:
        return [change("worse", "lost", head) if head.stopped_by else change("better", "lost", base)]
    if now in _BROKEN:
        if was == "skip" and head.stopped_by == "version":  # it was never there, in either
            return of_faults("standing", head)
        # A feature that arrives broken is a finding, unless the defect is a listed one.
        return of_faults("new" if was == "error" or (was, now) == ("skip", "known") else "worse", head)
    if was in _BROKEN and now in ("pass", "unjudged"):
        return of_faults("better", base) if shows_a_fix(base, head) else []
    if was == now or was == "error" or (now == "error" and was in ("skip", "unjudged")):
        return []
    if was == "skip":
        return [change("new", "parity", head)]
    return [change("better", "lost", base) if now == "pass" else change("worse", "lost", head)]


def _of_effects(base: Record, head: Record) -> list[Change]:
    """An option that acts on one side alone, in versions too old for that to be a fault."""
    sides: tuple[tuple[Direction, Record, Record], ...] = (("worse", base, head), ("better", head, base))
    return [
        Change(
            scenario=head.id,
            kind="parity",
            direction=direction,
            measure="status",
            base=base.status,
            head=head.status,
            reason=(fault := promises.unkept(effect)).message,
            cause=fault.cause,
            fault=fault,
            defects=tuple(match.name for match in naming.named(idle, [fault], listed())),
        )
        for direction, acting, idle in sides
        for effect in idle.evidence.absent
        if effect.statement in acting.proofs and promises.unkept(effect) not in idle.faults
    ]


def _further_faults(base: Record, head: Record) -> list[Fault]:
    """The faults that make a failure worse than it was, so that an old failure hides no new one."""
    seen = {fault.signature for fault in base.faults}
    excusing = excuses.of(head)
    arrived = [one for one in excusing if one.name in head.defects and not any(map(one.explains, base.faults))]
    # The base's defect is listed for the head too, and yet the head's figures do not fit it.
    departs = any(one.name in base.defects for one in excusing)

    def is_further(fault: Fault) -> bool:
        if (base.status, head.status) == ("fail", "known") and not fault.stops:  # the old failure may have hidden it
            return False
        if (base.status, head.status) == ("known", "fail") and (departs or fault.signature not in seen):
            return True
        if any(defect.explains(fault) for defect in arrived):
            return True
        if head.status == "known" and base.evidence.rule < head.evidence.rule and not fault.stops:  # which saw less
            return False
        alike = [old.excess or 1.0 for old in base.faults if _manner(old) == _manner(fault)]
        return not alike or (fault.excess or 1.0) > _DEEPER * max(alike)

    return list(filter(is_further, head.faults))


def _manner(fault: Fault) -> str:
    return "crash" if fault.stops else fault.cause  # which rank dies first, and of what, can be a race


def of_figure(
    scenario: str, kind: Kind, measure: str, base: float, head: float, reason: str, cause: str = ""
) -> Change:
    return Change(
        scenario=scenario,
        kind=kind,
        direction="worse" if head > base else "better",
        measure=measure,
        base=base,
        head=head,
        reason=reason,
        cause=cause or kind,
    )


def _of_traffic(base: Record, head: Record) -> Iterator[Change]:
    for measure, field, noun in (("traffic_bytes", "wire_bytes", "bytes"), ("traffic_calls", "calls", "calls")):
        was, now = getattr(base.metrics, measure), getattr(head.metrics, measure)
        if was is None or now is None or was == now:
            continue
        before, after = _by_operation(base.metrics, field), _by_operation(head.metrics, field)
        risen, fallen = " and ".join(sorted(after - before)), " and ".join(sorted(before - after))
        ways = [(way, f" of {names}") for way, names in (("more", risen), ("fewer", fallen)) if names]
        ways = ways or [("more" if now > was else "fewer", "")]
        reason, cause = (", ".join(way + what + names for way, names in ways) for what in (f" {noun}", ""))
        yield of_figure(head.id, "traffic", measure, was, now, reason, cause)


def _by_operation(metrics: Metrics, field: str) -> Counter[str]:
    return sum((Counter({flow.operation: getattr(flow, field)}) for flow in metrics.traffic), Counter[str]())


def _of_memory(base: Record, head: Record) -> Iterator[Change]:
    for measure, (noun, *_) in MEMORY_MARGINS.items():
        was, now = getattr(base.metrics, measure), getattr(head.metrics, measure)
        if was is None or now is None or method_of(base, measure) != method_of(head, measure):
            continue
        if has_moved(measure, was, now):
            yield of_figure(head.id, "memory", measure, was, now, f"{noun} {'rose' if now > was else 'fell'}")


def has_moved(measure: str, was: float, now: float) -> bool:
    """Beyond the margin of a figure of memory or of work."""
    _, share, amount = MEMORY_MARGINS.get(measure) or ("", WORK_MARGINS[measure] - 1, 0)
    return abs(now - was) > max(share * min(abs(was), abs(now)), amount)


def method_of(record: Record, measure: str) -> str:
    """Figures that were taken in different ways are not compared.

    Before rule 5, gloo's threads kept tensors alive. Counts of calls include dsparity's own.
    """
    if measure == "tensor_bytes":
        return str(record.provenance.placement.device == "cpu" and record.evidence.rule < 5)
    if measure in WORK_MARGINS:
        return str(record.evidence.rule)
    return str(record.metrics.gpu_note) if measure == "gpu_bytes" else ""


def _of_work(base: Record, head: Record) -> Iterator[Change]:
    was, now = base.metrics, head.metrics
    measure = "step_work" if was.step_work or now.step_work else "python_calls"
    before, after = getattr(was, measure), getattr(now, measure)
    alike = method_of(base, measure) == method_of(head, measure)
    if alike and before and after and has_moved(measure, before, after):
        moves = [
            f"{_COUNTS.get(name, name)} {now.work[name] / was.work[name] - 1:+.1%}"
            for name in was.work
            if _count_has_moved(name, was, now)
        ]
        reason = f"{'more' if after > before else 'less'} work in a step{': ' if moves else ''}{', '.join(moves)}"
        yield of_figure(head.id, "time", measure, before, after, reason)


def _count_has_moved(count: str, was: Metrics, now: Metrics) -> bool:
    return was.work[count] > 0 and abs(now.work.get(count, was.work[count]) / was.work[count] - 1) > 0.005


def calls_ratio(base: Metrics, head: Metrics) -> float | None:
    """Python calls in a step, head over base, where they have moved."""
    if not (base.python_calls and head.python_calls):
        return None
    ratio = head.python_calls / base.python_calls
    return ratio if max(ratio, 1 / ratio) > CALLS_FACTOR else None


def _of_time(base: Record, head: Record) -> Iterator[Change]:
    """Times taken at different moments prove nothing alone, so the count of Python calls must have moved with them."""
    was, now, calls = base.metrics, head.metrics, calls_ratio(base.metrics, head.metrics)
    if not (calls and was.step_samples and now.step_samples and was.step_seconds and now.step_seconds):
        return
    quick, slow = (was, now) if calls > 1 else (now, was)
    gap = min(map(statistics.median, slow.step_samples)) / max(map(statistics.median, quick.step_samples))
    if gap > _STORED_TIME_FACTOR:
        reason = "slower, with more Python calls" if calls > 1 else "faster, with fewer Python calls"
        yield of_figure(head.id, "time", "step_seconds", was.step_seconds, now.step_seconds, reason)
