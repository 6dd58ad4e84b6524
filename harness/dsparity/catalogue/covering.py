"""The covering array: rows of traits among which every pair that fits appears together.

The rows are kept in a file, so that an id never changes. `python -m dsparity.catalogue.covering` drops the rows that no
longer fit and adds rows for the pairs that are missing.
"""

import functools
import random
from collections.abc import Iterable
from itertools import combinations, product
from pathlib import Path

from dsparity.catalogue.traits import CLASHES, CORE, CORE_AXES, TRAITS, ordered

Row = frozenset[str]

_FILE = Path(__file__).with_name("covering.txt")
_OTHERS = [name for name, trait in TRAITS.items() if name not in CORE and not trait.excluded]
#: Beyond the core. With more, an old release's one defect would fail most rows and hide the rest.
_MOST_TRAITS = 11
_TRIES = 30


def rows() -> list[Row]:
    return [frozenset(line.split()) for line in _FILE.read_text().splitlines()]


def fits(row: Row) -> bool:
    if not row <= TRAITS.keys() or any(TRAITS[name].excluded for name in row):
        return False
    distinct = len({TRAITS[name].axis or name for name in row}) == len(row)
    clashes = any(all(row & words for words in clash) for clash in _CLASHES)
    return distinct and not clashes and all(TRAITS[name].fits(row) and _admits(name, row) for name in row)


def _admits(name: str, row: Row) -> bool:
    """Whether the rest of the row suits this trait's own model, and its choice of company."""
    trait = TRAITS[name]
    if trait.model and trait.model.kind != "blocks" and not all(TRAITS[other].any_model for other in row):
        return False
    return trait.only_with is None or row <= {name, *CORE, *trait.only_with}


def missing(present: Iterable[Row]) -> set[Row]:
    """The choices of the core axes, and the pairs of traits, that fit and are in no row."""
    homes = {name: _starts(frozenset({name})) for name in _OTHERS}
    wanted = {*_cores(), *(frozenset((name, other)) for name in _OTHERS for row in homes[name] for other in row & CORE)}
    for first, second in combinations(_OTHERS, 2):
        if any(fits(row | {second} | more) for more in _supports(second) for row in homes[first]):
            wanted.add(frozenset((first, second)))
    for row in present:
        wanted -= _covered(row)
    return wanted


def grown(present: Iterable[Row]) -> list[Row]:
    """The rows that still fit, and after them enough new ones, each the best of some greedy tries."""
    kept = [row for row in present if fits(row)]
    wanted, chance = missing(kept), random.Random(0)
    while wanted:
        seed = max(wanted, key=lambda need: (len(need), sorted(need)))
        starts = _starts(seed)
        tries = [_filled(chance.choice(starts), wanted, chance) for _ in range(_TRIES)]
        kept.append(max(tries, key=lambda row: len(_covered(row) & wanted)))
        wanted -= _covered(kept[-1])
    return kept


def _filled(row: Row, wanted: set[Row], chance: random.Random) -> Row:
    gains = {name: sum(frozenset((name, other)) in wanted for other in row) for name in _OTHERS if name not in row}
    while gains and len(row) < _MOST_TRAITS + len(CORE_AXES):
        best = max(gains, key=lambda name: gains[name] + chance.random())
        if gains.pop(best) == 0 and len(row) > len(CORE_AXES):
            break
        if fits(row | {best}):
            row |= {best}
            gains = {name: gain + (frozenset((name, best)) in wanted) for name, gain in gains.items()}
    return row


def _covered(row: Row) -> set[Row]:
    return {row.difference(_OTHERS), *map(frozenset, combinations(row, 2))}


def _starts(names: Row) -> list[Row]:
    """The smallest rows that have these traits."""
    supported = (names.union(*more) for more in product(*map(_supports, sorted(names))))
    return [row for extra in supported for core in _cores() if fits(row := core | extra)]


@functools.cache
def _supports(name: str) -> list[Row]:
    """Each way to meet what a trait needs beyond the core."""
    words = [word.split("|") for word in TRAITS[name].needs.split() if not CORE.intersection(word.split("|"))]
    options = [[more | {one} for one in word for more in _supports(one)] for word in words]
    return [frozenset().union(*chosen) for chosen in product(*options)]


@functools.cache
def _cores() -> list[Row]:
    choices = product(*([name for name, trait in TRAITS.items() if trait.axis == axis] for axis in CORE_AXES))
    return [row for row in map(frozenset, choices) if fits(row)]


_CLASHES = [[set(word.split("|")) for word in clash.split()] for clash in CLASHES]

if __name__ == "__main__":
    _FILE.write_text("".join(f"{' '.join(ordered(row))}\n" for row in grown(rows())))
