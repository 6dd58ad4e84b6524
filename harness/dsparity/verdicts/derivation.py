"""A record's status. It is worked out when the record is made, and again whenever it is read."""

from collections.abc import Sequence

from dsparity.schemas.evidence import Evidence
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.schemas.verdict import Status
from dsparity.verdicts import advice, known_defects, promises
from dsparity.verdicts.signs import KnownDefect


def derived(record: Record, defects: Sequence[KnownDefect] | None = None) -> Record:
    """`defects` default to the listed ones. A record that has no evidence keeps its status."""
    if (evidence := record.evidence) is None:
        return record
    defects = known_defects.DEFECTS if defects is None else defects
    listed = [defect for defect in defects if defect.covers(record)]
    faults = (*(one for one in record.faults if one.symptom not in promises.SYMPTOMS), *promises.broken(record))
    showing = [defect for defect in listed if any(map(defect.explains, faults))]
    unlisted = [fault for fault in faults if not any(defect.explains(fault) for defect in listed)]
    status, reason = ("fail", unlisted[0].message) if unlisted else _short_of_failing(evidence, faults, showing)

    notes = list(evidence.notes)
    if unlisted and evidence.stop and evidence.stop.cause == "error":
        notes.append(f"after that it ended in an error: {evidence.stop.reason}")
    if unlisted and record.is_users:
        notes += dict.fromkeys(advice.notes(record, unlisted, defects))
    if unlisted and listed:
        notes.append(f"this is not how the known defect {' or '.join(defect.name for defect in listed)} fails")
    elif status in ("pass", "known") and not evidence.stop and not any(fault.stops for fault in faults):
        gone = (defect.name for defect in listed if defect not in showing)
        notes += [f"the known defect {name} no longer shows: give it a `fixed_in`" for name in gone]
    names = tuple(defect.name for defect in showing)
    return record.model_copy(
        update={"status": status, "reason": reason, "faults": faults, "defects": names, "notes": tuple(notes)}
    )


def _short_of_failing(
    evidence: Evidence, faults: Sequence[Fault], showing: Sequence[KnownDefect]
) -> tuple[Status, str]:
    stop = evidence.stop
    if stop and stop.cause == "error":  # what was not measured may hold more than the known defect
        return "error", stop.reason
    if showing:
        example = next(filter(showing[0].explains, faults))
        return "known", f"{', '.join(defect.name for defect in showing)}: {example.message}"
    if stop:
        return ("pass", f"refused: {stop.reason}") if stop.cause == "refusal" else ("skip", stop.reason)
    return ("unjudged", evidence.doubt) if evidence.doubt else ("pass", "within every bound")
