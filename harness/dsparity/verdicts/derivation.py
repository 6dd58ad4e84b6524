"""A record's status. It is worked out when the record is made, and again whenever it is read."""

from collections.abc import Sequence

from dsparity.defects import defect
from dsparity.defects.defect import Defect
from dsparity.defects.matching import Match
from dsparity.defects.releases import PINNED, is_within
from dsparity.schemas.evidence import RULE, Evidence
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.schemas.verdict import Status
from dsparity.verdicts import excuses, figures, naming, promises


def derived(record: Record, defects: Sequence[Defect] | None = None) -> Record:
    """`defects` default to the listed ones."""
    evidence, defects = record.evidence, defect.listed() if defects is None else defects
    expected = excuses.of(record, defects)
    seen = (one for one in record.faults if one.symptom not in (*promises.SYMPTOMS, figures.SYMPTOM))
    faults = (*seen, *promises.broken(record))
    showing = [match for match in expected if any(map(match.explains, faults))]
    unexcused = [fault for fault in faults if not any(match.explains(fault) for match in expected)]
    key = None if unexcused or evidence.departures is None else figures.key_of(record, showing)
    usual = figures.recorded(key) if key and evidence.departures else None
    if key and usual:
        unexcused = list(figures.unlike(evidence.departures or (), key, usual))
        faults += tuple(unexcused)
    status, reason = ("fail", unexcused[0].message) if unexcused else _short_of_failing(evidence, faults, showing)
    if unexcused and evidence.culprit:
        reason = f"not DeepSpeed's fault, since {evidence.culprit.seen}: {reason}"
    if status == "known" and key and not usual:
        status, reason = "unjudged", f"no figures are recorded that would tell a second fault from {reason}"

    notes = list(evidence.notes)
    if unexcused and evidence.stop and evidence.stop.cause == "error":
        notes.append(f"after that it ended in an error: {evidence.stop.reason}")
    excusing = [match.name for match in expected]
    named = naming.named(record, unexcused, [one for one in defects if one.name not in excusing])
    notes += [f"this looks like {match.advice}" for match in named]
    if unexcused and evidence.culprit:
        notes += naming.of_culprit(record, defects)
    elif unexcused and not named:
        notes += naming.of_returns(record, unexcused, defects)
    notes += naming.of_absent(record, faults, [one for one in defects if one not in (own.defect for own in named)])
    if record.is_users:
        notes += naming.of_later_steps(record, defects)
    is_whole = evidence.rule == RULE and not evidence.stop and not any(fault.stops for fault in faults)
    if unexcused and expected and not named:
        notes.append(f"this is not how the known defect {' or '.join(excusing)} fails")
    elif status in ("pass", "known") and is_whole and is_within(record.provenance.deepspeed.version, PINNED):
        gone = (match.name for match in expected if match not in showing)
        notes += [f"the known defect {name} no longer shows: `make ranges` records its fix" for name in gone]
    names = tuple(match.name for match in (*showing, *named))
    return record.model_copy(
        update={"status": status, "reason": reason, "faults": faults, "defects": names, "notes": tuple(notes)}
    )


def _short_of_failing(evidence: Evidence, faults: Sequence[Fault], showing: Sequence[Match]) -> tuple[Status, str]:
    stop = evidence.stop
    if stop and stop.cause == "error":  # what was not measured may hold more than the known defect
        return "error", stop.reason
    if showing:
        return "known", f"{', '.join(match.name for match in showing)}: {faults[0].message}"
    if stop:
        return ("pass", f"refused: {stop.reason}") if stop.cause == "refusal" else ("skip", stop.reason)
    if evidence.doubt:
        return "unjudged", evidence.doubt
    return "pass", f"within every bound in {evidence.covered}" if evidence.steps else "within every bound"
