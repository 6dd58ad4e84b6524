"""What a record says of the known defects that do not excuse it: their names, and what to do about them."""

import dataclasses
from collections.abc import Iterator, Sequence

from dsparity.defects import matching
from dsparity.defects.defect import Defect
from dsparity.defects.matching import Match
from dsparity.defects.releases import is_within
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.verdicts import promises
from dsparity.verdicts.habits import situation_of


def named(record: Record, faults: Sequence[Fault], defects: Sequence[Defect]) -> list[Match]:
    """Those that the faults look like."""
    situation = situation_of(record)
    if situation is None or not faults or record.evidence.culprit:
        return []
    if record.evidence.also_emulated:  # which it is only if the CPU's run has no fault
        situation = dataclasses.replace(situation, device="emulated")
    found = matching.named(situation, faults, defects)
    rest = [fault for fault in faults if not any(match.resembles(fault) for match in found)]
    if "model.kind=user" in (situation.habits or ()):  # its habits are not known, but an exception's words tell
        raised = [fault for fault in rest if fault.symptom == "exception"]
        found += matching.named(dataclasses.replace(situation, habits=None), raised, defects)
    return found


def of_returns(record: Record, faults: Sequence[Fault], defects: Sequence[Defect]) -> Iterator[str]:
    """Of defects that were fixed. Only a pattern that pins its fault can tell one from a new defect."""
    situation = situation_of(record)
    for defect in defects:
        last = defect.releases[-1]
        if situation and last.fixed and is_within(situation.version, last.fixed):
            then = matching.applying(dataclasses.replace(situation, version=last.introduced), [defect])
            if any(one.pins and one.fits(fault) for match in then for one in match.patterns for fault in faults):
                yield f"the known defect {defect.name} failed this way until {last.fixed}, and may have come back"


def of_absent(record: Record, faults: Sequence[Fault], defects: Sequence[Defect]) -> Iterator[str]:
    """Of what did not hold, in a release too old for that to be a fault."""
    absent = [one for one in map(promises.unkept, record.evidence.absent) if one not in faults]
    return (f"it also shows {match.advice}" for match in named(record, absent, defects))


def of_later_steps(record: Record, defects: Sequence[Defect]) -> Iterator[str]:
    situation = situation_of(record)
    for match in matching.applying(situation, defects) if situation and record.evidence.steps else ():
        if match.is_late and not match.conditions:
            yield f"a longer run also meets, {match.defect.onset}, {match.advice}"


def of_culprit(record: Record, defects: Sequence[Defect]) -> Iterator[str]:
    """Of another package than DeepSpeed."""
    situation, culprit = situation_of(record), record.evidence.culprit
    for defect in (one for one in defects if culprit and culprit.package.startswith(one.package)):
        if situation and matching.triggers_of(defect, situation):
            yield f"this looks like the known defect {defect.name}. {defect.harm}. {defect.workaround}"
