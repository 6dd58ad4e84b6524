"""Within a budget, most scenarios are first judged on the head alone, which costs a quarter of a comparison.

One that passes there cannot have become wrong or have begun to crash. Only its costs and its precision can be worse.
"""

import itertools
from collections.abc import Callable

from dsparity.analysis import upstream
from dsparity.analysis.difference import Difference
from dsparity.catalogue.crossings import WITH
from dsparity.catalogue.upstream import FAMILY as UPSTREAM
from dsparity.catalogue.zero import PLAIN
from dsparity.processes.parent import Notify
from dsparity.runner.launcher import Target
from dsparity.runner.measure import measure
from dsparity.schemas.lines import Lines, add
from dsparity.schemas.scenario import Scenario

#: The likeliest few are compared in full, as are the plain trainings, and then one in so many.
_FIRST_IN_FULL, _IN_FULL_EVERY = 7, 7


class Screening:
    def __init__(self, head: Target, tell: Callable[[str], None], difference: Difference, lines: Lines) -> None:
        """`tell` gets the id of each that passes. `lines` are those of the head that have run, and gain more."""
        self._head, self._tell = head, tell
        self._count, self._crossings = itertools.count(), itertools.count()
        self._asked, self._difference, self._lines = itertools.count(), difference, lines
        #: The ids of those whose costs are in doubt.
        self.for_costs: set[str] = set()
        self.passed: dict[str, Scenario] = {}
        self.failed_tests: dict[str, upstream.Outcome] = {}

    @property
    def is_tracing(self) -> bool:
        """Until every changed statement has run. Under Python 3.11 a traced run takes up to twice as long."""
        return bool(self._difference.lines_run(self._lines).missed)

    def clears(self, scenario: Scenario, notify: Notify) -> bool:
        """False if it is to be compared in full."""
        if next(self._asked) == 0 or scenario.id in self.passed:  # a comparison has at least one pair of records
            return False
        ran = Lines() if self.is_tracing else None
        if scenario.family == UPSTREAM:
            record = upstream.tried(scenario, self._head, notify, ran)
            if not (has_passed := record.status == "pass"):
                self.failed_tests[scenario.id] = record, ran or {}
        elif scenario.id in self.for_costs or self._is_wanted_in_full(scenario):
            return False
        else:
            record = measure(scenario, self._head, notify, timed=False, metered=False, controlled=False, lines=ran)
            has_passed = record.status == "pass" and not (record.stopped_by or record.evidence.absent)
        if has_passed:
            self.passed[scenario.id] = scenario
            self._tell(scenario.id)
            add(self._lines, ran or {})
        return has_passed

    def _is_wanted_in_full(self, scenario: Scenario) -> bool:
        if scenario.family == "project" or scenario.large or PLAIN.fullmatch(scenario.id):
            return True
        if WITH in scenario.id:
            return next(self._crossings) % _IN_FULL_EVERY == 0
        place = next(self._count) if scenario.has_steps else None
        return place is not None and (place < _FIRST_IN_FULL or place % _IN_FULL_EVERY == 0)
