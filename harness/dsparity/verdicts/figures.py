"""How far off a known defect puts each step, where that depends on the data, so that it hides no second fault."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from dsparity.defects.defect import DATABASE
from dsparity.defects.matching import Match
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.schemas.verdict import Departure
from dsparity.verdicts import excuses

#: They are recorded with this seed, and on this many ranks unless the scenario has a number of its own.
SEED, RANKS = 0, 2
SYMPTOM = "unlike-defect"
#: In the folder of one of a key's defects: the figures by key.
FILE = "figures.json"
#: Beside the rule's own bound: two machines' weights drift apart, and their figures with them.
_DRIFT = 0.003

#: By `Departure.of`, then by step.
Figures = dict[str, dict[str, float]]


def key_of(record: Record, showing: Sequence[Match]) -> str | None:
    """The scenario and the defects that it shows. None where their patterns alone pin every fault."""
    patterns = [pattern for match in showing for pattern in match.patterns]
    explained = [fault for fault in record.faults if any(one.fits(fault) for one in patterns)]
    if all(any(one.pins and one.fits(fault) for one in patterns) for fault in explained):
        return None
    return " ".join([record.id, *sorted(match.name for match in showing)])


def recorded(key: str) -> Figures | None:
    tables = (_table(DATABASE / name / FILE) for name in key.split()[1:])
    return next((table[key] for table in tables if key in table), None)


def are_needed(record: Record) -> bool:
    return _own_key(record) is not None


def unlike(departures: Sequence[Departure], key: str, figures: Figures) -> Iterator[Fault]:
    names = " and ".join(key.split()[1:])
    for one in departures:
        usual = figures.get(one.of, {}).get(str(one.step), 0.0)
        if (gap := abs(one.size - usual)) > (allowed := one.allowed + _DRIFT * abs(usual)):
            step = "" if one.step is None else f"step {one.step:,}: "
            message = f"{step}{one.of} is off by {one.size:.4g}, where {names} alone gives {usual:.4g}"
            excess = gap / allowed if allowed else None
            yield Fault(kind="numbers", message=message, symptom=SYMPTOM, step=one.step, quantity=one.of, excess=excess)


def keep(record: Record, name: str) -> None:
    """Records the run's figures in the folder of that defect, if it needs them and has none."""
    key = _own_key(record)
    if key is None or name not in record.defects or recorded(key) or not record.evidence.departures:
        return
    figures: Figures = {}
    for one in record.evidence.departures:
        figures.setdefault(one.of, {})[str(one.step)] = float(f"{one.size:.5g}")
    file = DATABASE / name / FILE
    lines = (f"{json.dumps(own)}: {json.dumps(one)}" for own, one in sorted((_table(file) | {key: figures}).items()))
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    _table.cache_clear()


def _own_key(record: Record) -> str | None:
    return key_of(record, [match for match in excuses.of(record) if match.name in record.defects])


@functools.cache
def _table(file: Path) -> dict[str, Figures]:
    return json.loads(file.read_text()) if file.exists() else {}
