"""Finds the commit that brought a finding, or the one that fixed it."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Literal

from dsparity.analysis import search
from dsparity.analysis.causes import severity
from dsparity.analysis.changes import Change, Kind
from dsparity.analysis.comparison import Comparison, Unwatched, Watcher, compare
from dsparity.analysis.contrast import Contrast, contrast, with_time
from dsparity.analysis.lineage import Commit, Lineage, Releases
from dsparity.analysis.reuse import Reuse
from dsparity.analysis.timing import Timing
from dsparity.runner.launcher import Launcher, Target, emulating, open_target
from dsparity.schemas.errors import HarnessError, UsageError
from dsparity.schemas.record import Document
from dsparity.schemas.scenario import Probe, Scenario

#: `ambiguous`: untestable commits hide the one sought. `unconfirmed`: it is no slower than its neighbour.
Outcome = Literal["broke", "mended", "ambiguous", "unconfirmed", "inconclusive", "unchanged"]


class Step(Commit):
    answer: search.Answer
    reason: str


class Bisection(Document):
    """What `dsparity bisect --json` writes."""

    outcome: Outcome
    first_bad: str | None = None
    mended_by: str | None = None
    #: The commit found, or all that it might be, oldest first.
    commits: tuple[Commit, ...] = ()
    #: Whether the newer end is the good one.
    mending: bool = False
    #: The finding that was followed, from its last good commit to its first bad one.
    change: Change | None = None
    #: Findings between the ends that `commits` does not account for.
    others: tuple[Change, ...] = ()
    inconclusive: tuple[Timing, ...] = ()
    #: What is broken at both ends.
    standing: tuple[Change, ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def exit_code(self) -> int:
        return int(self.change is not None and not self.mending)


def bisect(
    lineage: Lineage | Releases,
    scenarios: Sequence[Scenario],
    launcher: Launcher,
    kind: Kind | None = None,
    watcher: Watcher | None = None,
    *,
    reusing: bool = True,
) -> Bisection:
    """Confirms the ends, and then follows the most severe finding between them."""
    watcher = watcher or Unwatched()
    line = list(range(len(lineage.points)))[:: -1 if lineage.backwards else 1]  # from good to bad

    def imported(position: int) -> contextlib.AbstractContextManager[Target]:
        watcher.begin(f"importing {lineage.commit(position).label}")
        return open_target(launcher, lineage.tree(position))

    def wanted(changes: Sequence[Change]) -> list[Change]:
        return sorted((change for change in changes if kind in (None, change.kind)), key=severity)

    with imported(line[0]) as good, imported(line[-1]) as bad:
        ends = _confirm(scenarios, good, bad, watcher, kind, reusing)
        passed_over: list[Change] = []
        if _is_a_fix(wanted(ends.findings), wanted([*ends.mended, *ends.new])):
            passed_over = wanted(ends.findings)
            line, good, bad = line[::-1], bad, good
            ends = _confirm(scenarios, good, bad, watcher, kind, reusing)
        findings = wanted(ends.findings)
        if not findings and passed_over:
            raise HarnessError(f"{passed_over[0].scenario} gave other results when its ends were measured again")
        if not findings:
            outcome: Outcome = "inconclusive" if ends.inconclusive else "unchanged"
            return Bisection(outcome=outcome, inconclusive=ends.inconclusive, standing=ends.standing)

        follower = _Follower(scenarios, ends, findings, good, watcher, reusing)
        steps: list[Step] = []

        def test(index: int) -> search.Answer:
            commit = lineage.commit(line[index])
            try:
                with imported(line[index]) as target:
                    answer, reason = follower.test(target, commit.label)
            except (UsageError, HarnessError) as error:
                if isinstance(lineage, Lineage):
                    raise
                answer, reason = "untestable", str(error)  # a release that does not install or import here
            steps.append(Step(**dict(commit), answer=answer, reason=reason))
            watcher.advance(f"{commit.label} {answer}")
            return answer

        last_good, first_bad = search.narrow(len(line), test)
        with (
            contextlib.nullcontext(good) if last_good == 0 else imported(line[last_good]) as before,
            contextlib.nullcontext(bad) if first_bad == len(line) - 1 else imported(line[first_bad]) as after,
        ):
            across = findings if (before, after) == (good, bad) else follower.across(before, after)

    mending = line[0] > line[-1]
    older, newer = sorted((line[last_good], line[first_bad]))
    commits = tuple(lineage.commit(position) for position in range(older + 1, newer + 1))
    change = next((one for one in across if _key(one) in map(_key, follower.sought_changes)), None)
    outcome = "unconfirmed" if change is None else "ambiguous" if commits[1:] else "mended" if mending else "broke"
    return Bisection(
        outcome=outcome,
        first_bad=commits[0].name if outcome == "broke" else None,
        mended_by=commits[0].name if outcome == "mended" else None,
        commits=commits,
        mending=mending,
        change=change or follower.sought_changes[0],
        others=(*passed_over, *(one for one in findings if change and _key(one) not in map(_key, across))),
        inconclusive=ends.inconclusive,
        standing=ends.standing,
        steps=tuple(steps),
    )


def _confirm(
    scenarios: Sequence[Scenario], good: Target, bad: Target, watcher: Watcher, kind: Kind | None, reusing: bool
) -> Comparison:
    reuse = Reuse.between(good, bad) if reusing else None
    is_script = any(one.family == "check" and isinstance(one.workload, Probe) for one in scenarios)
    timed = kind in (None, "time") and not is_script
    ends = compare(scenarios, good, bad, watcher, timed=timed, reuse=reuse, emulates=True)
    for side, record in ends.errors:
        version = (good if side == "BASE" else bad).tree.revision.spec
        raise HarnessError(f"{record.id} could not be run at {version}, an end of the range: {record.reason}")
    if ends.measured_nothing:
        raise HarnessError(f"nothing was judged at the ends: {ends.scenarios[0].reason}")
    if ends.why_no_verdict and not ends.findings:
        raise HarnessError(ends.why_no_verdict)
    return ends


def _is_a_fix(worse: Sequence[Change], better: Sequence[Change]) -> bool:
    """Whether the most severe change goes the other way. A cost that rose counts for less than a failure that went."""
    if any(change.measure == "status" for change in worse):
        return False
    return any(change.base in ("fail", "known") for change in better) if worse else bool(better)


def _key(change: Change) -> tuple[str, str, str]:
    """A verdict's cause is part of it, so that a commit that is broken in another way is not blamed."""
    return (
        change.scenario,
        change.kind,
        change.cause if change.kind == "parity" or change.measure == "status" else change.measure,
    )


class _Follower:
    """Asks commits whether they have the most severe finding, in any of the scenarios that show it."""

    def __init__(
        self,
        scenarios: Sequence[Scenario],
        ends: Comparison,
        findings: Sequence[Change],
        good: Target,
        watcher: Watcher,
        reusing: bool,
    ) -> None:
        self._records = {record.id: record for record in ends.base_scenarios}
        self._scenarios = {one.id: one for one in scenarios}
        self._emulated = {
            name for name, one in self._records.items() if one.is_emulated and good.launcher.emulates_at_need
        }
        self._findings, self._good, self._watcher, self._reusing = findings, good, watcher, reusing
        alike = [one for one in findings if (one.kind, one.cause) == (findings[0].kind, findings[0].cause)]
        #: Timing is dear and noisy, so only the clearest slowdown is followed.
        self.sought_changes = alike[:1] if alike[0].kind == "time" else alike

    def test(self, target: Target, label: str) -> tuple[search.Answer, str]:
        answers: dict[Change, tuple[search.Answer, str]] = {}
        for name, found in self._contrasts(self.sought_changes, self._good, target, label):
            answers |= {one: _answer(one, found) for one in self.sought_changes if one.scenario == name}
        if showing := [sought for sought, (answer, _) in answers.items() if answer == "bad"]:
            self.sought_changes = showing  # the rest came later, so they cannot be the first
            return answers[showing[0]]
        return next((one for one in answers.values() if one[0] == "untestable"), answers[self.sought_changes[0]])

    def across(self, before: Target, after: Target) -> list[Change]:
        """What got worse between two neighbours, measured afresh."""
        found = self._contrasts(self._findings, before, after, "confirming")
        return sorted((one for _, each in found for one in each.changes if one.direction == "worse"), key=severity)

    def _contrasts(
        self, wanted: Sequence[Change], base: Target, head: Target, label: str
    ) -> Iterator[tuple[str, Contrast]]:
        reuse = Reuse.between(base, head) if self._reusing else None
        for name in dict.fromkeys(change.scenario for change in wanted):
            self._watcher.begin(f"{label} {name}")
            scenario, note = self._scenarios[name], self._watcher.note
            known = self._records[name] if base is self._good else None
            if name in self._emulated:
                with emulating(base) as older, emulating(head) as newer:
                    found = contrast(scenario, older, newer, note, known)
            else:
                found = contrast(scenario, base, head, note, known, reuse)
            if any(change.scenario == name and _needs_timing(change) for change in wanted):
                found = with_time(found, scenario, base, head, note)
            yield name, found


def _needs_timing(change: Change) -> bool:
    return change.measure == "step_seconds" or bool(change.fault and change.fault.while_timed)


def _answer(sought: Change, found: Contrast) -> tuple[search.Answer, str]:
    worse = [change for change in found.changes if change.direction == "worse"]
    if found.head.status == "error":
        return "untestable", found.head.reason
    if same := next((change for change in worse if _key(change) == _key(sought)), None):
        # A slowdown counts from half-way to the bad end's, so that a small one on the way is not blamed.
        slight = sought.kind == "time" and (same.factor or 0) < math.sqrt(sought.factor or 0)
        return "good" if slight else "bad", same.reason
    if sought.measure == "status":
        masks = (change for change in worse if change.measure == "status" and _masks(change, sought))
        mask = next(masks, None)
        return ("untestable", mask.reason) if mask else ("good", found.head.reason)
    if found.head.carried_from:
        return "good", "it changes no code that the scenario runs"
    if sought.kind == "parity":  # a loss of precision
        return ("good", "it is no less precise") if found.head.status == "pass" else ("untestable", found.head.reason)
    if found.timing and found.timing.outcome == "inconclusive":
        return "untestable", found.timing.reason
    if getattr(found.head.metrics, sought.measure) is None:
        return "untestable", found.head.reason
    return "good", found.timing.reason if found.timing else f"{sought.measure} is no worse"


def _masks(change: Change, sought: Change) -> bool:
    """Whether another failure could hide the one sought. Wrong numbers hide no crash, and no skip."""
    return change.kind in ("crash", "lost", sought.kind)
