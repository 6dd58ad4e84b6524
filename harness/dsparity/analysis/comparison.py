"""Two DeepSpeeds over some scenarios: the gate's result."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from fnmatch import fnmatchcase
from typing import Protocol, Self

from dsparity.analysis import upstream
from dsparity.analysis.acknowledgements import Acknowledgement
from dsparity.analysis.attribution import attributed
from dsparity.analysis.changes import Change, Direction, crashed, shows_a_fix
from dsparity.analysis.contrast import Contrast, contrast, with_time
from dsparity.analysis.difference import Difference
from dsparity.analysis.reuse import Reuse
from dsparity.analysis.screening import Screening
from dsparity.analysis.timing import Timing
from dsparity.catalogue import workarounds
from dsparity.catalogue.crossings import WITH
from dsparity.catalogue.upstream import FAMILY as UPSTREAM
from dsparity.runner import scheduling
from dsparity.runner.launcher import Target, emulating
from dsparity.schemas.lines import Lines, LinesRun, add
from dsparity.schemas.record import Document, Record
from dsparity.schemas.scenario import Scenario
from dsparity.verdicts import silence

#: Of scenarios that are picked, so many are timed on the clock, and later ones only if their counted work has moved.
_ALWAYS_TIMED = 5
#: About so many then share the chance of a false alarm.
_TIMED_AMONG = 30
_MOST_WORKAROUNDS = 3


class Watcher(Protocol):
    def begin(self, item: str) -> None: ...

    def note(self, text: str) -> None: ...

    def tell(self, line: str) -> None: ...

    def advance(self, line: str | None = None) -> None: ...


class Unwatched:
    def begin(self, item: str) -> None: ...

    def note(self, text: str) -> None: ...

    def tell(self, line: str) -> None: ...

    def advance(self, line: str | None = None) -> None: ...


class Acknowledged(Change):
    #: The reason that the file gives.
    because: str


class Comparison(Document):
    """What `dsparity compare --json` writes."""

    findings: tuple[Change, ...]
    inconclusive: tuple[Timing, ...]
    acknowledged: tuple[Acknowledged, ...]
    #: Those that name a compared scenario, and matched no finding.
    unused_acknowledgements: tuple[Acknowledgement, ...]
    mended: tuple[Change, ...]
    standing: tuple[Change, ...]
    new: tuple[Change, ...]
    #: The ids that an interrupted comparison did not reach.
    unmeasured: tuple[str, ...]
    #: The ids that reach the change and did not fit in the budget, the likeliest first.
    left_out: tuple[str, ...] = ()
    #: The ids that pass on the head, and that there was no time to run on the base or to meter.
    passed_on_head: tuple[str, ...] = ()
    #: How many trainings were drawn at random near the change, in the time that was left.
    hunted: int = 0
    timings: tuple[Timing, ...]
    #: The head's records.
    scenarios: tuple[Record, ...]
    base_scenarios: tuple[Record, ...]
    lines: LinesRun | None = None

    @classmethod
    def of(
        cls,
        contrasts: Sequence[Contrast],
        acknowledgements: Sequence[Acknowledgement] = (),
        unmeasured: Sequence[str] = (),
    ) -> Self:
        def going(direction: Direction) -> tuple[Change, ...]:
            return tuple(change for one in contrasts for change in one.changes if change.direction == direction)

        worse = {
            change: next((one for one in acknowledgements if one.covers(change)), None) for change in going("worse")
        }
        timings = tuple(one.timing for one in contrasts if one.timing)
        return cls(
            findings=tuple(change for change, excuse in worse.items() if excuse is None),
            inconclusive=tuple(timing for timing in timings if timing.outcome == "inconclusive"),
            acknowledged=tuple(
                Acknowledged(**dict(change), because=excuse.reason) for change, excuse in worse.items() if excuse
            ),
            unused_acknowledgements=tuple(
                excuse
                for excuse in acknowledgements
                if excuse not in worse.values() and any(fnmatchcase(one.head.id, excuse.scenario) for one in contrasts)
            ),
            mended=going("better"),
            standing=going("standing"),
            new=going("new"),
            unmeasured=tuple(unmeasured),
            timings=timings,
            scenarios=tuple(one.head for one in contrasts),
            base_scenarios=tuple(one.base for one in contrasts),
        )

    @classmethod
    def among(
        cls, scenarios: Sequence[Scenario], found: Iterable[Contrast], acknowledgements: Sequence[Acknowledgement] = ()
    ) -> Self:
        """In the scenarios' order, whichever ended first. Those without a contrast are the unmeasured ones."""
        by_id, ids = {one.head.id: one for one in found}, [scenario.id for scenario in scenarios]
        ordered = [by_id[name] for name in ids if name in by_id]
        return cls.of(ordered, acknowledgements, [name for name in ids if name not in by_id])

    @property
    def pairs(self) -> list[tuple[Record, Record]]:
        """The base's record and the head's, for each scenario."""
        return list(zip(self.base_scenarios, self.scenarios, strict=True))

    @property
    def errors(self) -> list[tuple[str, Record]]:
        """Each with the name of its side."""
        sides = (("BASE", self.base_scenarios), ("HEAD", self.scenarios))
        return [(side, record) for side, records in sides for record in records if record.status == "error"]

    @property
    def measured_nothing(self) -> bool:
        """Whether every scenario was without a verdict on the head, or died on both sides of no listed defect."""
        return not self.findings and all(
            head.status in ("skip", "unjudged")
            or record.status == "skip"
            or (record.status == "fail" and crashed(record))
            for base, head in self.pairs
            for record in (base, head)
        )

    @property
    def why_no_verdict(self) -> str | None:
        """A feature that the head has lost is a finding, though it leaves a skip."""
        for base, head in self.pairs:
            if lost_verdict(base, head):
                return f"{head.id} was judged on BASE, but not on HEAD: {head.reason}"
        lost = {one.scenario for one in self.findings if one.measure == "status"}
        records = [one for one in self.scenarios if not (one.status == "skip" and one.id in lost)]
        return silence.why_no_verdict(records) if any(one.is_users for one in records) else None

    @property
    def exit_code(self) -> int:
        unanswered = self.errors or self.unmeasured or self.measured_nothing or self.why_no_verdict
        return 2 if unanswered else int(bool(self.findings))


def lost_verdict(base: Record, head: Record) -> bool:
    """Whether the head has none where the base had one, for a cause that is no finding."""
    if base.status not in ("pass", "fail", "known"):
        return False
    return head.is_skipped_by_machine or (head.status == "unjudged" and not shows_a_fix(base, head))


def contrasts(
    scenarios: Iterable[Scenario],
    base: Target,
    head: Target,
    watcher: Watcher | None = None,
    *,
    timed: bool = True,
    reuse: Reuse | None = None,
    past_defects: bool = False,
    emulates: bool = False,
    screening: Screening | None = None,
    reached: Callable[[str], bool] = lambda _: False,
) -> Iterator[Contrast]:
    """As they come, so that a caller who is interrupted keeps what has been measured. They may be picked as they go.

    With `past_defects`, one that a listed defect stops on both sides is followed by one with its workaround.
    With `emulates`, one that both sides stop for want of a GPU is emulated.
    One that `screening` clears gives no contrast. One that the change has `reached` is not traced for `reuse`.
    """
    watcher = watcher or Unwatched()
    are_picked, among = (False, len(scenarios)) if isinstance(scenarios, Sized) else (True, _TIMED_AMONG)
    begun, tried = itertools.count(), set[str]()

    def with_workarounds(scenario: Scenario) -> list[Contrast]:
        watcher.begin(scenario.id)
        if screening and screening.clears(scenario, watcher.note):
            watcher.advance(f"{scenario.id}: passes on HEAD")
            return []
        found = [one(scenario)]
        while past_defects and len(found) <= _MOST_WORKAROUNDS and (name := found[-1].standing_defect):
            if (avoiding := workarounds.without(scenario, name)) is None or avoiding.fingerprint in tried:
                break
            found.append(one(scenario := avoiding))
        return found

    def one(scenario: Scenario) -> Contrast:
        watcher.begin(scenario.id)
        tried.add(scenario.fingerprint)
        is_early = scenario.has_steps and WITH not in scenario.id and next(begun) < _ALWAYS_TIMED
        is_wanted = not are_picked or is_early or scenario.large or scenario.family == "project"
        reusing = None if reached(scenario.id) else reuse
        sides, found = (base, head), _of_either_kind(scenario, base, head, watcher, reusing, screening)
        with contextlib.ExitStack() as stack:
            if emulates and found.wants_a_gpu and head.launcher.emulates_at_need and not scenario.cuda_only:
                watcher.note("trying it on an emulated GPU")
                twins = stack.enter_context(emulating(base)), stack.enter_context(emulating(head))
                if (emulated := _of_either_kind(scenario, *twins, watcher)).has_judged:
                    sides, found = twins, emulated
            if worse := [one for one in found.changes if one.direction == "worse" and one.measure == "status"]:
                watcher.tell(f"{scenario.id} got worse: {worse[0].reason}")
            if timed and (is_wanted or any(change.kind == "time" for change in found.changes)):
                found = with_time(found, scenario, *sides, watcher.note, among=among)
            return found.replace(changes=attributed(found.changes, scenario, *sides))

    for found in scheduling.side_by_side(with_workarounds, scenarios, scheduling.job_count(head.launcher)):
        if found:
            watcher.advance("; ".join(f"{own.head.id}: {own.words}" for own in found))
        yield from found


def _of_either_kind(
    scenario: Scenario,
    base: Target,
    head: Target,
    watcher: Watcher,
    reuse: Reuse | None = None,
    screening: Screening | None = None,
) -> Contrast:
    if scenario.family != UPSTREAM:
        return contrast(scenario, base, head, watcher.note, reuse=reuse, traced=not screening or screening.is_tracing)
    known = screening.failed_tests.get(scenario.id) if screening else None
    return upstream.contrast(scenario, base, head, watcher.note, known)


def compare(
    scenarios: Sequence[Scenario],
    base: Target,
    head: Target,
    watcher: Watcher | None = None,
    *,
    timed: bool = True,
    reuse: Reuse | None = None,
    emulates: bool = False,
) -> Comparison:
    found = contrasts(scenarios, base, head, watcher, timed=timed, reuse=reuse, emulates=emulates)
    return Comparison.among(scenarios, found)


def lines_run(found: Iterable[Lines], difference: Difference, of_import: Callable[[], Lines]) -> LinesRun:
    """`of_import` takes seconds, so it is asked only if it may matter."""
    ran = Lines()
    for one in found:
        add(ran, one)
    if difference.lines_run(ran).missed:
        add(ran, of_import())
    return difference.lines_run(ran)
