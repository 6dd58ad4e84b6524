"""A record's status. It is worked out when the record is made, and again whenever it is read."""

from collections.abc import Sequence

from dsparity.schemas.evidence import RULE, Evidence
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.schemas.verdict import Status
from dsparity.verdicts import advice, figures, known_defects, promises
from dsparity.verdicts.signs import KnownDefect


def derived(record: Record, defects: Sequence[KnownDefect] | None = None) -> Record:
    """`defects` default to the listed ones."""
    evidence, defects = record.evidence, known_defects.DEFECTS if defects is None else defects
    listed = [defect for defect in defects if defect.covers(record)]
    seen = (one for one in record.faults if one.symptom not in (*promises.SYMPTOMS, figures.SYMPTOM))
    faults = (*seen, *promises.broken(record))
    showing = [defect for defect in listed if any(map(defect.explains, faults))]
    unlisted = [fault for fault in faults if not any(defect.explains(fault) for defect in listed)]
    key = None if unlisted or evidence.departures is None else figures.key_of(record, showing)
    comparable = key in figures.recorded() and bool(evidence.departures)
    if key and comparable:
        unlisted = list(figures.unlike(evidence.departures or (), key))
        faults += tuple(unlisted)
    status, reason = ("fail", unlisted[0].message) if unlisted else _short_of_failing(evidence, faults, showing)
    if unlisted and evidence.culprit:
        reason = f"not DeepSpeed's fault, since {evidence.culprit.seen}: {reason}"
    if status == "known" and key and not comparable:
        status, reason = "unjudged", f"no figures are recorded that would tell a second fault from {reason}"

    notes = list(evidence.notes)
    is_whole = evidence.rule == RULE and not evidence.stop and not any(fault.stops for fault in faults)
    if unlisted and evidence.stop and evidence.stop.cause == "error":
        notes.append(f"after that it ended in an error: {evidence.stop.reason}")
    if record.is_users:
        notes += advice.of_growth(record)
    if unlisted and record.is_users:
        notes += dict.fromkeys(advice.notes(record, unlisted, defects))
    if unlisted and listed:
        notes.append(f"this is not how the known defect {' or '.join(defect.name for defect in listed)} fails")
    elif status in ("pass", "known") and is_whole:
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
    if evidence.doubt:
        return "unjudged", evidence.doubt
    return "pass", f"within every bound in {evidence.covered}" if evidence.steps else "within every bound"
