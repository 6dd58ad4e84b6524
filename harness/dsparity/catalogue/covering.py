"""The covering array: rows of traits among which every pair that fits appears together.

The rows are kept in a file, so that an id never changes. `python -m dsparity.catalogue.covering` drops the rows that no
longer fit and adds rows for the pairs that are missing.
"""

import random
from collections.abc import Iterable
from itertools import combinations, product
from pathlib import Path

from dsparity.catalogue.options import CLASHES, OPTIONS
from dsparity.catalogue.traits import CORE, LOOP, MODEL, OPTIMIZER

Row = frozenset[str]

TRAITS = {trait.name: trait for trait in (*CORE, *MODEL, *OPTIMIZER, *LOOP, *OPTIONS)}
_FILE = Path(__file__).with_name("covering.txt")
_OTHERS = [name for name, trait in TRAITS.items() if trait not in CORE and not trait.apart]
#: Beyond the core. With more, an old release's one defect would fail most rows and hide the rest.
_MOST_TRAITS = 11
_TRIES = 30


def rows() -> list[Row]:
    return [frozenset(line.split()) for line in _FILE.read_text().splitlines()]


def ordered(row: Iterable[str]) -> list[str]:
    names = set(row)
    return [name for name in TRAITS if name in names]


def fits(row: Row) -> bool:
    if not row <= TRAITS.keys() or any(TRAITS[name].apart for name in row):
        return False
    distinct = len({TRAITS[name].axis or name for name in row}) == len(row)
    clashes = any(all(row & words for words in clash) for clash in _CLASHES)
    return distinct and not clashes and all(TRAITS[name].fits(row) for name in row)


def missing(present: Iterable[Row]) -> set[Row]:
    """The choices of the core axes, and the pairs of traits, that fit and are in no row."""
    cores = _cores()
    homes = {name: [core for core in cores if fits(core | {name})] for name in _OTHERS}
    wanted = {*cores, *(frozenset((name, other)) for name in _OTHERS for core in homes[name] for other in core)}
    wanted |= {
        frozenset(pair) for pair in combinations(_OTHERS, 2) if any(fits(core | {*pair}) for core in homes[pair[0]])
    }
    for row in present:
        wanted -= _covered(row)
    return wanted


def grown(present: Iterable[Row]) -> list[Row]:
    """The rows that still fit, and after them enough new ones, each the best of some greedy tries."""
    kept = [row for row in present if fits(row)]
    wanted, cores, chance = missing(kept), _cores(), random.Random(0)
    while wanted:
        seed = max(wanted, key=lambda need: (len(need), sorted(need)))
        starts = [core | seed for core in cores if fits(core | seed)]
        tries = [_filled(chance.choice(starts), wanted, chance) for _ in range(_TRIES)]
        kept.append(max(tries, key=lambda row: len(_covered(row) & wanted)))
        wanted -= _covered(kept[-1])
    return kept


def _filled(row: Row, wanted: set[Row], chance: random.Random) -> Row:
    gains = {name: sum(frozenset((name, other)) in wanted for other in row) for name in _OTHERS if name not in row}
    while gains and len(row) < _MOST_TRAITS + len(_AXES):
        best = max(gains, key=lambda name: gains[name] + chance.random())
        if gains.pop(best) == 0 and len(row) > len(_AXES):
            break
        if fits(row | {best}):
            row |= {best}
            gains = {name: gain + (frozenset((name, best)) in wanted) for name, gain in gains.items()}
    return row


def _covered(row: Row) -> set[Row]:
    return {row.difference(_OTHERS), *map(frozenset, combinations(row, 2))}


def _cores() -> list[Row]:
    choices = product(*([trait.name for trait in CORE if trait.axis == axis] for axis in _AXES))
    return [row for row in map(frozenset, choices) if fits(row)]


_AXES = list(dict.fromkeys(trait.axis for trait in CORE))
_CLASHES = [[set(word.split("|")) for word in clash.split()] for clash in CLASHES]

if __name__ == "__main__":
    _FILE.write_text("".join(f"{' '.join(ordered(row))}\n" for row in grown(rows())))
