"""Defects that stand in DeepSpeed's newest release. docs/findings.md shows each without the harness."""

import re
from fnmatch import fnmatchcase

from packaging.version import InvalidVersion, Version

from dsparity.records.base import Data
from dsparity.records.record import Record
from dsparity.records.scenario import Device


class KnownDefect(Data):
    name: str
    #: A glob over scenario ids.
    scenarios: str
    devices: tuple[Device, ...] = ("cpu", "cuda")
    #: The first release that has it, and the first that does not: None while it is unfixed.
    since: str
    fixed_in: str | None = None
    #: A pattern that every fault of the scenario must match, so that the entry hides no other failure.
    fails_with: str

    def covers(self, record: Record) -> bool:
        try:
            version = Version(Version(record.provenance.deepspeed.version).base_version)
        except InvalidVersion:
            return False
        affected = Version(self.since) <= version and (self.fixed_in is None or version < Version(self.fixed_in))
        return (
            affected and fnmatchcase(record.id, self.scenarios) and record.provenance.placement.device in self.devices
        )


DEFECTS: tuple[KnownDefect, ...] = (
    KnownDefect(
        name="fp16-masters-cannot-unscale",
        scenarios="autocast/*-fp16-masters-*",
        since="0.18.3",
        fails_with=r"^crash: .*Attempting to unscale FP16 gradients",
    ),
    *(
        KnownDefect(
            name="fusion-cuts-gradients",
            scenarios=f"multimodal/{adapter}-*backward*",
            since="0.19.0",
            fails_with=r"^gradient of (inputs\.visual|projection\.\S+), cut at the all-gather, is missing: ",
        )
        for adapter in ("llava", "internvl", "qwen2vl")
    ),
    *(
        KnownDefect(
            name="vit-wrapper-cuts-gradients",
            scenarios=f"multimodal/{case}-*backward*",
            since="0.19.0",
            # The probe gives this label only when the cut accounts for every gradient.
            fails_with=r"^gradient of \S+, cut at the all-gather, ",
        )
        for case in ("vit", "autowrap")
    ),
    KnownDefect(
        name="vit-wrapper-refuses-positional-mask",
        scenarios="multimodal/autowrap-positional-mask",
        since="0.19.0",
        fails_with=r"^crash: .*UlyssesSPViTAttention\.forward\(\) takes 2 positional arguments but 3 were given",
    ),
    KnownDefect(
        name="scheduler-recurses-too-deep",
        scenarios="schedule/chain-1000",
        since="0.16.6",
        fails_with=r"^crash: .*RecursionError: maximum recursion depth exceeded",
    ),
)


def apply(record: Record, defects: tuple[KnownDefect, ...] = DEFECTS) -> Record:
    """Turn a listed failure into `known`, and say so when a listed defect is gone or has changed."""
    listed = [defect for defect in defects if defect.covers(record)]
    names = ", ".join(defect.name for defect in listed)
    if not listed or record.status not in ("pass", "fail"):
        return record
    if record.status == "pass":
        return record.but(notes=(*record.notes, f"the known defect {names} no longer shows: give it a `fixed_in`"))
    unlisted = [
        fault for fault in record.faults if not any(re.search(defect.fails_with, fault.message) for defect in listed)
    ]
    if unlisted:
        return record.but(
            reason=unlisted[0].message, notes=(*record.notes, f"this is not how the known defect {names} fails")
        )
    return record.but(status="known", reason=f"{names}: {record.reason}")
