"""Names the known defects that a finding looks like. Under the command, the job itself never imports it."""

import dataclasses
from typing import Any

from dsparity.defects import matching
from dsparity.defects.trigger import Trigger
from dsparity.schemas.fault import Fault
from dsparity.watcher.events import Finding, Started

#: By symptom: how the same fault shows beside a reference, which is how the records have it.
_ALSO = {
    "not-cleared": {"symptom": "wrong"},
    "scaled-together": {"symptom": "wrong", "quantity": "gradient norm"},
    "not-as-trained": {"quantity": "save_16bit_model's weight"},
}


def known_defects(finding: Finding, engine: Started) -> dict[str, str]:
    """One that needs a habit of the loop counts only if the habit was seen, or if an exception's text points to it."""
    device: Any = engine.device if engine.device in ("cpu", "cuda") else None
    fault = Fault(message=finding.message, **fault_fields(finding))
    faults = [fault, fault.replace(**_ALSO.get(finding.symptom, {}))]
    matches = matching.named(matching.Situation(engine.config, engine.deepspeed, device), faults)
    seen = finding.habits.split()

    def is_likely(trigger: Trigger) -> bool:
        return not trigger.condition or bool(finding.exception) or any(habit in trigger.habits for habit in seen)

    return {one.name: one.advice for one in matches if any(map(is_likely, one.triggers))}


def fault_fields(finding: Finding) -> dict[str, Any]:
    given = dataclasses.asdict(finding).items()
    fields = {key: value for key, value in given if key in Fault.model_fields and value is not None}
    return fields | {"kind": "crash" if finding.exception else "nan" if finding.symptom == "not-finite" else "numbers"}
