"""What a failure comes to: a refusal, a defect that is listed already, or a new one."""

import dataclasses
import re
from typing import Literal

from dsparity.catalogue.draws import Draw
from dsparity.catalogue.traits import CORE
from dsparity.defects import matching
from dsparity.defects.settings import STAGE
from dsparity.runner import expected_defects
from dsparity.schemas.fault import Fault, without_figures
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Device
from dsparity.verdicts import excuses, habits

Sort = Literal["new", "standing", "refused"]

_REFUSING = re.compile(
    r"not (yet |currently )?(be )?(support|compatible|allowed|implemented|used)|unsupported|incompatible|requires?\b"
    r"|needs\b|only (support|work|appl)|supported only|must (be|have)|illegal|please",
    re.IGNORECASE,
)


def fault_of(record: Record) -> Fault | None:
    return next(iter(_counted(record)), None)


def manner(fault: Fault) -> str:
    """The same for two failures that may have one cause. Ranks that are out of step may abort or hang."""
    if fault.symptom == "exception":
        return f"{fault.exception} in {fault.raised_in}"
    if fault.kind == "race":
        return f"race: {fault.expected}"
    return "out of step" if fault.stops else fault.kind if fault.kind != "nan" else "numbers"


def cause(draw: Draw, fault: Fault) -> str:
    """Of a shrunk failure. An exception has its place, and anything else is known by what it needs."""
    if fault.symptom == "exception":
        return f"{manner(fault)}: {without_figures(fault.error or '')[:40]}"
    own = [name for name in draw.traits if name not in CORE]
    return f"{manner(fault)}: {' '.join(own or draw.traits)}"


def is_refusal(fault: Fault) -> bool:
    """Raised by DeepSpeed itself, in words that say what it does not support, or by a rule of its config's."""
    if fault.exception == "ValidationError":  # the schema's own complaints, of a type or a bound, are no such rule
        return bool(re.search("Value error|Assertion failed", fault.error or ""))
    return _is_deliberate(fault) and bool(_REFUSING.search(fault.error or ""))


def standing(record: Record) -> str | None:
    """The known defect whose trigger the draw has, and whose pattern one of its faults has."""
    situation = habits.situation_of(record)
    named = matching.named(situation, _counted(record)) if situation else []
    return named[0].name if named else None


def meets_a_standing_defect(draw: Draw, version: str, device: Device) -> bool:
    return bool(expected_defects.names(draw.scenario("hunt/draw"), version, device))


def nears_a_standing_defect(draw: Draw, version: str, device: Device) -> bool:
    """Whether it would meet one at another stage, through a habit of its model or its loop."""
    own = expected_defects.situation(draw.scenario("hunt/draw"), version, device)
    others = (dataclasses.replace(own, config={**own.settings, STAGE: stage}) for stage in range(4)) if own else ()
    return any(one.condition for other in others for match in excuses.expected(other) for one in match.triggers)


def _counted(record: Record) -> list[Fault]:
    """Proofs and most bounds on costs are made for the catalogue's sizes, so they do not count here."""
    kinds = ("numbers", "race", "nan", "crash", "hang")
    return [one for one in record.faults if one.kind in kinds or one.symptom == "leak"]


def _is_deliberate(fault: Fault) -> bool:
    return (fault.raised_at or "").partition(": ")[2].startswith(("raise", "assert"))
