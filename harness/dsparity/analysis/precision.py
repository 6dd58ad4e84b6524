"""A loss of precision within the bound: an error that has grown well beyond what seeds explain."""

import statistics
from collections.abc import Iterator, Sequence

from dsparity.analysis.changes import Change, compare_records, of_figure
from dsparity.processes.parent import Notify
from dsparity.runner.launcher import Target
from dsparity.runner.measure import measure
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario

#: By how much an error must grow, with the run's seed and then in the mean over the further ones.
_GROWTH = 2.0
_FURTHER_SEEDS = 3
#: A relative error of a few roundings in fp32 comes and goes with the order of a sum.
_NEGLIGIBLE = 1e-6


def losses(
    scenario: Scenario, records: tuple[Record, Record], targets: tuple[Target, Target], notify: Notify
) -> Iterator[Change]:
    """One for each quantity in which the head's smallest error, over all seeds, exceeds the base's largest."""
    suspects = [name for name in records[1].margins if _has_grown(name, [records])]
    pairs, seed = [records], records[1].provenance.seed
    for further in range(1, _FURTHER_SEEDS + 1):
        if not suspects:
            return
        notify(f"trying another seed, since the error of the {suspects[0]} has grown")
        was, now = (
            measure(scenario, one.with_settings(seed=(seed + further) % 2**32), timed=False, metered=False)
            for one in targets
        )
        worse = [one for one in compare_records(was, now) if one.direction == "worse" and now.status == "fail"]
        if worse:  # with this seed it is past its bound
            yield from (one.replace(reason=f"with --seed {now.provenance.seed}, {one.reason}") for one in worse)
            return
        pairs.append((was, now))
        suspects = [name for name in suspects if _are_apart(name, pairs)]
    notify("")
    for name in (name for name in suspects if _has_grown(name, pairs[1:])):
        before, after = (statistics.median(pair[side].margins[name].error for pair in pairs) for side in (0, 1))
        reason = f"the {name} is less precise with each of {len(pairs)} seeds, though still within its bound"
        yield of_figure(scenario.id, "parity", "error", before, after, reason, f"precision: {name}")


def _shares(name: str, pairs: Sequence[tuple[Record, Record]]) -> list[list[float]]:
    """Of the bound, by side and then by seed. Empty unless both sides passed each time."""
    records = [record for pair in pairs for record in pair]
    if not all(record.status == "pass" and name in record.margins and record.margins[name].bound for record in records):
        return []
    margins = ([pair[side].margins[name] for pair in pairs] for side in (0, 1))
    return [[max(one.error, _NEGLIGIBLE) / one.bound for one in own] for own in margins]


def _has_grown(name: str, pairs: Sequence[tuple[Record, Record]]) -> bool:
    means = [statistics.geometric_mean(own) for own in _shares(name, pairs)]
    has_risen = bool(means) and all(
        now.margins[name].error > max(was.margins[name].error, _NEGLIGIBLE) for was, now in pairs
    )
    return has_risen and means[1] > _GROWTH * means[0]


def _are_apart(name: str, pairs: Sequence[tuple[Record, Record]]) -> bool:
    shares = _shares(name, pairs)
    return bool(shares) and min(shares[1]) > max(shares[0])
