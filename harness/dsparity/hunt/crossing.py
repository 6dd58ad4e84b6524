"""Where few scenarios reach a change, one of them is tried again with each common trait, many at a time.

The covering array pairs the common traits with each other, but a rare one has only a few scenarios of its own.
"""

import itertools
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from random import Random

from dsparity.analysis.picking import Picks
from dsparity.catalogue import crossings
from dsparity.catalogue.families import built_in
from dsparity.catalogue.traits import CORE, TRAITS
from dsparity.catalogue.workarounds import WITHOUT
from dsparity.hunt import drawing, piling
from dsparity.runner import emulation, expected_defects
from dsparity.runner.blame import Stopped
from dsparity.runner.launcher import Target
from dsparity.runner.requirements import require
from dsparity.schemas.scenario import Scenario

#: Beyond the core: a scenario with more has been crossed already; and so many are added at once.
_MOST_OWN, _MOST_ADDED = 4, 9
_FEWEST_HALVED, _MOST_CROSSED = 4, 3
_COMMON = [name for name, one in TRAITS.items() if one.change and not (one.excluded or one.model or one.ranks)]


class Crossings:
    """Those that are yet to be tried. Iterating takes one from each crossed scenario in turn, while there is time."""

    def __init__(self, picks: Picks, sides: Sequence[Target]) -> None:
        self._picks, self._sides, self._lock = picks, sides, threading.Lock()
        #: By the id of each scenario that is crossed, the rare statements that it runs.
        self._crossed: dict[str, set[int]] = {}
        self._waiting = deque[Iterator[Scenario]]()
        self.started: list[str] = []

    def __iter__(self) -> Iterator[Scenario]:
        while self._waiting:
            if (row := next(own := self._waiting.popleft(), None)) and self._picks.has_time_for(row.id):
                self._waiting.append(own)
                self.started.append(row.id)
                yield row

    @property
    def are_waiting(self) -> bool:
        return bool(self._waiting)

    def __contains__(self, name: str) -> bool:
        """Also with a workaround."""
        return name.partition(WITHOUT)[0] in self.started

    def between_picks(self) -> Iterator[Scenario]:
        for one in self._picks:
            yield one
            yield from itertools.islice(self, 0 if self._picks.has_suspects else 1)
        yield from self

    def offer(self, name: str) -> None:
        """A scenario that has been judged. It is crossed if it is the first to run some rare statement."""
        with self._lock:
            rare = self._picks.rare_statements(name).difference(*self._crossed.values())
            is_wanted = rare and len(self._crossed) < _MOST_CROSSED and name in built_in()
            if is_wanted and (found := rows(built_in()[name], self._sides)):
                self._crossed[name] = rare
                self._waiting.append(found)

    def pile(self) -> None:
        def crossing(first: Scenario) -> piling.Cross | None:
            return None if _defects(first, self._sides) else _crossing(first, self._sides)

        self._waiting.append(piling.piles(self._picks, crossing))

    def inside(self, name: str) -> list[str]:
        """None unless it is a pile."""
        return piling.inside(name) if name in self.started else []

    def halve(self, name: str) -> None:
        """Next come the halves of one that fails on both sides, so that one trait does not hide the others."""
        if WITHOUT not in name:
            self._waiting.appendleft(halves(name))


def rows(scenario: Scenario, sides: Sequence[Target]) -> Iterator[Scenario] | None:
    """None if it cannot be crossed."""
    cross = _crossing(scenario, sides)
    return _rows(scenario, cross, sides[0].launcher.settings.seed) if cross else None


def halves(row_id: str) -> Iterator[Scenario]:
    """Each lacks every other trait, but for those that the rest need."""
    own, names = crossings.parts(row_id)
    for others in (names[1::2], names[::2]) if len(names) >= _FEWEST_HALVED else ():
        kept, half = names, None
        for name in others * 2:  # one may be needed by a later one
            if row := _crossed(built_in()[own], fewer := [one for one in kept if one != name]):
                kept, half = fewer, row
        if half:
            yield half


def _crossed(scenario: Scenario, names: list[str]) -> Scenario | None:
    """None also where a hunt would not draw them together."""
    return crossings.crossed(scenario, names) if drawing.is_valid(crossings.draw_of(scenario, names)) else None


def _crossing(scenario: Scenario, sides: Sequence[Target]) -> piling.Cross | None:
    """It refuses a trait that either side lacks, or with which both have a listed defect."""
    is_small = len(set(scenario.traits) - CORE) <= _MOST_OWN and not (scenario.is_slow or scenario.large)
    if not (is_small and crossings.is_of_traits(scenario) and drawing.is_valid(crossings.draw_of(scenario, ()))):
        return None
    known = _defects(scenario, sides)

    def row_of(names: list[str]) -> Scenario | None:
        row = _crossed(scenario, names)
        return row if row and not row.is_slow and _can_run(row, sides) and _defects(row, sides) <= known else None

    return row_of


def _rows(scenario: Scenario, row_of: piling.Cross, seed: int) -> Iterator[Scenario]:
    left = [name for name in _COMMON if name not in scenario.traits and TRAITS[name].axis != "stage"]
    Random(seed).shuffle(left)
    while True:
        added, row = list[str](), None
        for name in left:
            if len(added) < _MOST_ADDED and (larger := row_of([*added, name])):
                added, row = [*added, name], larger
        if row is None:
            return
        left = [name for name in left if name not in added]
        yield row


def _can_run(scenario: Scenario, sides: Sequence[Target]) -> bool:
    try:
        for one in _placed(scenario, sides):
            require(scenario, scenario.workload, one)
    except Stopped:
        return False
    return True


def _defects(scenario: Scenario, sides: Sequence[Target]) -> set[str]:
    """Those that both have. One that a side alone has is what is looked for."""
    places = ((one.tree.revision.version, one.launcher.place().device) for one in _placed(scenario, sides))
    return set.intersection(*(set(expected_defects.names(scenario, *place)) for place in places))


def _placed(scenario: Scenario, sides: Sequence[Target]) -> list[Target]:
    return [one.with_settings(device="emulated") if emulation.is_needed(scenario, one) else one for one in sides]
