"""The known defects, as the dashboard's pages show them."""

from typing import Any

from dsparity.configs import autos
from dsparity.defects import defect, matching, settings
from dsparity.defects.defect import OUTPUT, SCRIPT, Defect
from dsparity.defects.releases import COVERED
from dsparity.report.dashboard import choices
from dsparity.schemas import spelling
from dsparity.schemas.record import Record
from dsparity.verdicts import habits


def described() -> dict[str, Any]:
    """The records by name and the gravest first, and what static/audit.js needs to match them."""
    own = sorted((one for one in defect.listed() if one.package == "deepspeed"), key=lambda one: one.gravity)
    tables = {
        "covered": COVERED,
        "defaults": settings.DEFAULTS,
        "later": settings.LATER_DEFAULTS,
        "implied": settings.IMPLIED,
        "features": settings.FEATURES,
        "keys": spelling.KEYS,
        "values": spelling.VALUES,
        "autos": autos.VALUES,
        "ticks": choices.configs(),
    }
    return {"listed": {one.name: _described(one) for one in own}, "tables": tables}


def watched_by(record: Record) -> list[str]:
    """Those that the record's scenario would show, in a DeepSpeed that has them."""
    situation = habits.situation_of(record)
    return [
        one.name
        for one in defect.listed()
        if situation and situation.device in one.devices
        if any(not trigger.is_late for trigger in matching.triggers_of(one, situation))
    ]


def _described(one: Defect) -> dict[str, Any]:
    script = None
    if not one.shown_by:
        source, output = ((one.folder / name).read_text(encoding="utf-8") for name in (SCRIPT, OUTPUT))
        script = {"name": f"{one.name}.py", "source": source, "output": output}
    unused: Any = {"patterns": True, "triggers": {"__all__": {"patterns"}}}
    return one.model_dump(mode="json", exclude=unused) | {
        "affected": one.affected,
        "about": [" ".join(paragraph.split()) for paragraph in one.about.strip().split("\n\n")],
        "script": script,
    }
