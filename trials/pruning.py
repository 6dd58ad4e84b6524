"""Which scenarios the standard suite can do without: those that add no line, no mutant and no defect."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dsparity.catalogue.zero import PLAIN
from dsparity.defects import defect
from dsparity.schemas.lines import Lines
from dsparity.schemas.scenario import Scenario
from trials import CHECKOUT
from trials.defects import plainest_scenario
from trials.exam.bugs import SHIPPED, STANDING
from trials.exam.faults import PLANTED


@dataclass(frozen=True)
class Reach:
    scenario: Scenario
    status: str
    seconds: float
    lines: Lines
    defects: tuple[str, ...]

    @property
    def shows(self) -> set[object]:
        """A line that only a failing scenario runs is not judged, so it counts apart."""
        is_judged = self.status == "pass"
        return {*self.defects, *((file, line, is_judged) for file, own in self.lines.items() for line in own)}


def redundant(suite: Sequence[Reach]) -> list[str]:
    """A greedy cover: next is always the scenario that adds most for its time."""
    kept = set(_proven())
    left = {one.scenario.id: one for one in suite if not one.scenario.is_slow or one.scenario.quick}
    kept |= {name for name, one in left.items() if one.scenario.quick or PLAIN.fullmatch(name)}
    kept |= {name for name in left if name.startswith("life/")}  # whose lines are mostly transformers' and PEFT's
    adds = {name: one.shows for name, one in left.items()}
    judged = {(file, line, False) for one in left.values() if one.status == "pass" for file, line in _pairs(one.lines)}
    seen = judged.union(*(adds[name] for name in kept & adds.keys()))
    while adds := {name: own - seen for name, own in adds.items() if not own <= seen}:
        kept.add(best := max(adds, key=lambda name: len(adds[name]) / (left[name].seconds + 1)))
        seen = adds[best]
    return sorted(left.keys() - kept)


def _pairs(lines: Lines) -> Iterator[tuple[str, int]]:
    return ((file, line) for file, own in lines.items() for line in own)


def _proven() -> Iterator[str]:
    """Those that have shown a defect of any release, a planted fault or a mutant."""
    yield from (one.scenario for one in (*SHIPPED, *STANDING))
    yield from (one.scenario for one in PLANTED)
    for one in defect.listed():
        if plainest := None if one.stands else plainest_scenario(one.name, one.releases[-1].introduced):
            yield plainest.id
        yield one.shown_by
    for file, column in (("mutants/survivors.tsv", "since shown by"), ("history/picks.tsv", "scenarios")):
        with (CHECKOUT / "trials" / file).open(newline="") as table:
            for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE):
                yield from row[column].split()
