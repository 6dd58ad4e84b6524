"""One mutant in the scenarios that reach it, and in those of DeepSpeed's own tests that do."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from dsparity.analysis.changes import compare_records, crashed
from dsparity.analysis.difference import Difference
from dsparity.analysis.picking import Picks
from dsparity.catalogue.upstream import has_run
from dsparity.processes.job import Failure
from dsparity.runner.launcher import Target, emulating
from dsparity.runner.measure import measure
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.versions import statements
from dsparity.versions.statements import Statement
from dsparity.versions.tree import Tree
from trials.mutants import changes, peer
from trials.mutants.changes import Mutant
from trials.pruning import Reach

#: So many of a mutant's scenarios are also metered, and their costs compared with the release's.
_METERED = 3

#: Gives the target with the mutant, on the emulated device or not.
Mutated = Callable[[bool], Target]


class NotMade(Exception):
    pass


class Trial:
    def __init__(self, target: Target, suite: list[Reach], tested: Tree, most: int, further: int) -> None:
        """`tested` is the commit of the tests. They and the scenarios get `most` tries, and scenarios `further`."""
        self._further = further
        self._target, self._suite, self._tested, self._most = target, suite, tested, most
        self._tests, self._records = peer.suite(tested, target.tree.package), dict[str, Record]()

    def outcome(self, mutant: Mutant) -> dict[str, Any]:
        source = (self._target.tree.package / mutant.file).read_bytes()
        statement = statements.of_source(source)[mutant.statement]
        *_, before, after = changes.mutated(source, mutant)
        found = {**dataclasses.asdict(mutant), "line": statement.first, "function": statement.function}
        found |= {"before": before, "after": after}
        try:
            with contextlib.ExitStack() as stack:
                mutated = functools.cache(functools.partial(self._mutated, mutant, stack))
                found |= self._in_scenarios(mutant.file, statement, mutated)
                return found | {"their_tests": self._in_tests(mutant.file, statement, mutated)}
        except NotMade as error:
            return found | {"outcome": "not made", "reason": str(error)}

    def _in_scenarios(self, file: str, statement: Statement, mutated: Mutated) -> dict[str, Any]:
        for tried, one in enumerate(self._scenarios(file, statement)):
            metered = tried < _METERED
            record = measure(one, mutated(one.gpu_branches), timed=False, metered=metered)
            if reason := self._objection(one, record, metered):
                sort = "crash" if crashed(record) else "silent" if record.status in ("pass", "fail") else "lost"
                return {"outcome": sort, "scenario": one.id, "tried": tried + 1, "reason": reason}
        return {"outcome": "survived"}

    def _scenarios(self, file: str, statement: Statement) -> Iterator[Scenario]:
        """The further ones come in the order in which `compare` picks them."""
        first = list(itertools.islice(_most_unlike(self._suite, file, statement), self._most))
        yield from first
        if left := [one.scenario for one in _reaching(self._suite, file, statement) if one.scenario not in first]:
            changed = {file: [statement]}
            yield from itertools.islice(Picks(Difference(changed, changed, ()), left, math.inf), self._further)

    def _in_tests(self, file: str, statement: Statement, mutated: Mutated) -> str:
        """By their own checks, whatever the watch finds. One that the release itself fails takes no try.

        A mutant that no test reaches has survived them.
        """
        if not peer.has(self._tested, file, statement):
            return "later"
        held = (one for one in _most_unlike(self._tests, file, statement) if has_run(self._sound(one)))
        tries = (measure(one, mutated(one.gpu_branches), controlled=False) for one in held)
        return "survived" if all(map(has_run, itertools.islice(tries, self._most))) else "caught"

    def _objection(self, scenario: Scenario, record: Record, metered: bool) -> str | None:
        if record.status != "pass":
            return record.reason if self._sound(scenario).status == "pass" else None
        found = compare_records(self._sound(scenario), record) if metered else ()
        # Any changed line changes the counted work a little, which says nothing of what it does to a training.
        return next((one.reason for one in found if one.direction == "worse" and one.kind != "time"), None)

    def _sound(self, scenario: Scenario) -> Record:
        if scenario.id not in self._records:
            with self._on(scenario.gpu_branches) as target:
                self._records[scenario.id] = measure(scenario, target, timed=False, controlled=False)
        return self._records[scenario.id]

    def _mutated(self, mutant: Mutant, stack: contextlib.ExitStack, is_emulated: bool) -> Target:
        target = stack.enter_context(self._on(is_emulated))
        assert not isinstance(target.parent, Failure)
        payload: Any = {"mutant": dataclasses.asdict(mutant), "package": str(target.tree.package)}
        branch = stack.enter_context(target.parent.branch("trials.mutants.changes:make", payload, 60))
        if isinstance(branch, Failure):
            raise NotMade(branch.message)
        return target.replace(parent=branch)

    def _on(self, is_emulated: bool) -> contextlib.AbstractContextManager[Target]:
        return emulating(self._target) if is_emulated else contextlib.nullcontext(self._target)


def _most_unlike(suite: list[Reach], file: str, statement: Statement) -> Iterator[Scenario]:
    """Of those that run it, next is always the one that adds most lines of the file, for its time."""
    left, seen = _reaching(suite, file, statement), set[int]()
    while left:
        best = max(left, key=lambda one: (len(one.lines[file] - seen) + 1) / (one.seconds + 2))
        left = [one for one in left if one is not best]
        seen |= best.lines[file]
        yield best.scenario


def _reaching(suite: list[Reach], file: str, statement: Statement) -> list[Reach]:
    return [one for one in suite if not one.lines.get(file, set()).isdisjoint(statement.lines)]
