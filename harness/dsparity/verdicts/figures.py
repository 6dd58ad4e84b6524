"""How far off a known defect puts each step, where that depends on the data, so that a second fault cannot hide in it.

`python -m dsparity.verdicts.figures RUN.json` records them from what `dsparity run --json` wrote.
"""

import functools
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record, RunDocument
from dsparity.schemas.verdict import Departure
from dsparity.verdicts.known_defects import DEFECTS
from dsparity.verdicts.signs import KnownDefect

#: They are recorded with this seed, and on this many ranks unless the scenario has a number of its own.
SEED, RANKS = 0, 2
SYMPTOM = "unlike-defect"
#: Beside the rule's own bound: two machines' weights drift apart, and their figures with them.
_DRIFT = 0.003
_FILE = Path(__file__).with_name("known_defects") / "figures.json"


@functools.cache
def recorded() -> dict[str, dict[str, dict[str, float]]]:
    """By `key_of`, then by `Departure.of`, then by step."""
    return json.loads(_FILE.read_text())


def key_of(record: Record, showing: Sequence[KnownDefect]) -> str | None:
    """The scenario and the defects that it shows. None where their signs alone pin every fault."""
    signs = [sign for defect in showing for sign in defect.signs]
    explained = [fault for fault in record.faults if any(sign.fits(fault) for sign in signs)]
    if all(any(sign.pins and sign.fits(fault) for sign in signs) for fault in explained):
        return None
    return " ".join([record.id, *sorted({defect.name for defect in showing})])


def are_needed(record: Record) -> bool:
    return _own_key(record) is not None


def unlike(departures: Sequence[Departure], key: str) -> Iterator[Fault]:
    names = " and ".join(key.split()[1:])
    for one in departures:
        usual = recorded()[key].get(one.of, {}).get(str(one.step), 0.0)
        if (gap := abs(one.size - usual)) > (allowed := one.allowed + _DRIFT * abs(usual)):
            message = (
                f"step {one.step or 0:,}: {one.of} is off by {one.size:.4g}, where {names} alone gives {usual:.4g}"
            )
            excess = gap / allowed if allowed else None
            yield Fault(kind="numbers", message=message, symptom=SYMPTOM, step=one.step, quantity=one.of, excess=excess)


def _own_key(record: Record) -> str | None:
    return key_of(record, [one for one in DEFECTS if one.name in record.defects and one.covers(record)])


def _record(records: Sequence[Record]) -> None:
    table = dict(recorded())
    for record in records:
        if (key := _own_key(record)) and record.evidence.departures:
            table[key] = {}
            for one in record.evidence.departures:
                table[key].setdefault(one.of, {})[str(one.step)] = float(f"{one.size:.5g}")
    lines = (f"{json.dumps(key)}: {json.dumps(table[key])}" for key in sorted(table))
    _FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _record(RunDocument.model_validate_json(Path(sys.argv[1]).read_bytes()).scenarios)
