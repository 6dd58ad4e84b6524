"""Whether one case was caught, and for the right reason."""

import re
from dataclasses import dataclass

from dsparity.analysis.comparison import compare
from dsparity.runner.launcher import Target
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.verdicts import excuses

#: The tolerances of a usual loss check.
RTOL, ATOL = 0.1, 0.01


@dataclass(frozen=True)
class Mark:
    about: str
    caught: bool
    #: What dsparity said.
    said: str
    #: For wrong numbers: whether a check of each step's loss against plain PyTorch's would have caught them too.
    by_loss: bool | None = None


def of_verdict(about: str, record: Record, reason: str, status: str = "fail") -> Mark:
    """`unjudged` and `error` catch nothing, and neither does a fault that a known defect would excuse."""
    excusing = excuses.of(record) if status == "fail" else []
    faults = (fault for fault in record.faults if not any(defect.explains(fault) for defect in excusing))
    fault = next((fault for fault in faults if re.search(reason, fault.message)), None)
    if fault is None or record.status != status:
        return Mark(about, False, f"{record.status}: {record.reason}")
    gap, loss = record.metrics.counterpart_max_diffs.get("loss"), record.metrics.counterpart_loss
    if fault.kind != "numbers" or gap is None or loss is None:
        return Mark(about, True, fault.message)
    return Mark(about, True, fault.message, by_loss=gap > ATOL + RTOL * abs(loss))


def compared(about: str, scenario: Scenario, good: Target, bad: Target, reason: str) -> Mark:
    findings = compare([scenario], good, bad).findings
    said = [f"{one.kind}: {one.reason} ({one.base} to {one.head})" for one in findings]
    found = next((line for line in said if re.search(reason, line)), None)
    return Mark(about, found is not None, found or "; ".join(said) or "no finding")
