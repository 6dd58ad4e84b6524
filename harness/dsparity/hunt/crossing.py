"""Where few scenarios reach a change, one of them is tried again with each common trait, many at a time.

The covering array pairs the common traits with each other, but a rare one has only a few scenarios of its own.
"""

from collections.abc import Iterator, Sequence
from random import Random

from dsparity.catalogue import crossings
from dsparity.catalogue.families import built_in
from dsparity.catalogue.traits import CORE, TRAITS
from dsparity.hunt import drawing
from dsparity.runner import expected_defects
from dsparity.runner.blame import Stopped
from dsparity.runner.launcher import Target
from dsparity.runner.requirements import require
from dsparity.schemas.scenario import Scenario

#: Beyond the core: a scenario with more has been crossed already; and so many are added at once.
_MOST_OWN, _MOST_ADDED = 4, 9
_FEWEST_HALVED = 4
_COMMON = [name for name, one in TRAITS.items() if one.change and not (one.excluded or one.model or one.ranks)]


def rows(scenario: Scenario, sides: Sequence[Target]) -> Iterator[Scenario] | None:
    """None if it cannot be crossed. A trait is left out where either side lacks it, or has a listed defect with it."""
    is_small = len(set(scenario.traits) - CORE) <= _MOST_OWN and not (scenario.is_slow or scenario.large)
    is_valid = is_small and crossings.is_of_traits(scenario) and drawing.is_valid(crossings.draw_of(scenario, ()))
    return _rows(scenario, sides) if is_valid and scenario.id in built_in() else None


def halves(row_id: str) -> Iterator[Scenario]:
    """For a row that fails on both sides, so that one trait does not hide the others."""
    own, names = crossings.parts(row_id)
    for half in (names[::2], names[1::2]) if len(names) >= _FEWEST_HALVED else ():
        if row := _crossed(built_in()[own], half):
            yield row


def _crossed(scenario: Scenario, names: list[str]) -> Scenario | None:
    """None also where a hunt would not draw them together."""
    return crossings.crossed(scenario, names) if drawing.is_valid(crossings.draw_of(scenario, names)) else None


def _rows(scenario: Scenario, sides: Sequence[Target]) -> Iterator[Scenario]:
    sides = [one.with_settings(device="emulated") if _is_emulated(scenario, one) else one for one in sides]
    known = _defects(scenario, sides)

    def row_of(names: list[str]) -> Scenario | None:
        row = _crossed(scenario, names)
        return row if row and not row.is_slow and _can_run(row, sides) and _defects(row, sides) <= known else None

    left = [name for name in _COMMON if name not in scenario.traits and TRAITS[name].axis != "stage"]
    Random(sides[0].launcher.settings.seed).shuffle(left)
    while True:
        added, row = list[str](), None
        for name in left:
            if len(added) < _MOST_ADDED and (larger := row_of([*added, name])):
                added, row = [*added, name], larger
        if row is None:
            return
        left = [name for name in left if name not in added]
        yield row


def _is_emulated(scenario: Scenario, target: Target) -> bool:
    return scenario.gpu_branches and target.launcher.emulates_at_need


def _can_run(scenario: Scenario, sides: Sequence[Target]) -> bool:
    try:
        for one in sides:
            require(scenario, scenario.workload, one)
    except Stopped:
        return False
    return True


def _defects(scenario: Scenario, sides: Sequence[Target]) -> set[str]:
    """Those that both have. One that a side alone has is what is looked for."""
    each = (expected_defects.names(scenario, one.tree.revision.version, one.launcher.place().device) for one in sides)
    return set.intersection(*map(set, each))
