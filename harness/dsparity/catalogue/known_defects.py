"""Defects that stand in DeepSpeed's newest release. docs/findings.md shows each without the harness."""

import re
from fnmatch import fnmatchcase

from packaging.version import InvalidVersion, Version

from dsparity.records.base import Data
from dsparity.records.record import Record
from dsparity.records.scenario import Device
from dsparity.records.verdict import Fault


class KnownDefect(Data):
    name: str
    #: Globs over scenario ids.
    scenarios: tuple[str, ...]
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
        named = any(fnmatchcase(record.id, glob) for glob in self.scenarios)
        return affected and named and record.provenance.placement.device in self.devices

    def explains(self, fault: Fault) -> bool:
        return bool(re.search(self.fails_with, fault.message))


_STEPPED_AT_CONSTRUCTION = r"^step 0: master weight of \S+ has moved before|^step 1: Adam's step count is 1 ahead"
_STAGE_0_FP16 = ("zero/stage0-fp16-*", "autosp/stage0-fp16")


DEFECTS: tuple[KnownDefect, ...] = (
    KnownDefect(
        name="stage0-fp16-loss-not-scaled",
        scenarios=_STAGE_0_FP16,
        since="0.18.3",
        fails_with=r"^step \d+: gradient of \S+ is scaled by 0\.00(389|39)\d* ",  # 1/256, the loss scale
    ),
    *(
        KnownDefect(
            name="stage0-steps-at-construction", scenarios=globs, since=since, fails_with=_STEPPED_AT_CONSTRUCTION
        )
        for globs, since in ((_STAGE_0_FP16, "0.14.4"), (("zero/stage0-bf16-*", "autosp/stage0-bf16"), "0.17.6"))
    ),
    KnownDefect(
        name="stage0-autocast-reduces-in-fp32",
        scenarios=("autocast/stage0-*",),
        since="0.17.2",
        fails_with=r"expected that gradients are reduced as \w+16, but saw all_reduce of [\d,]+ fp32$",
    ),
    KnownDefect(
        name="stage3-ignores-sequence-group",
        scenarios=("ulysses/stage3-ready-model",),
        since="0.15.2",
        # The ranks train apart from the first update on, so only the first forward pass can be right.
        fails_with=r"expected that a rank holds 1/|expected that every gradient crosses|expected that the weights are "
        r"|^step \d+: (gradient of \S+ (is wrong|is scaled|is missing in)|weight of \S+ on rank)"
        r"|^step [2-9]: (loss|output) of rank \d+ is ",
    ),
    KnownDefect(
        name="gathered-loss-doubles-gradients",
        scenarios=("ulysses/hf-gathered-loss",),
        since="0.20.2",
        fails_with=r"^step \d+: gradient of \S+ is scaled by 2 ",
    ),
    KnownDefect(
        name="fp16-masters-cannot-unscale",
        scenarios=("autocast/*-fp16-masters-*",),
        since="0.18.3",
        fails_with=r"^crash: .*Attempting to unscale FP16 gradients",
    ),
    KnownDefect(
        name="fusion-cuts-gradients",
        scenarios=tuple(f"multimodal/{adapter}-*backward*" for adapter in ("llava", "internvl", "qwen2vl")),
        since="0.19.0",
        fails_with=r"^gradient of (inputs\.visual|projection\.\S+), cut at the all-gather, is missing: ",
    ),
    KnownDefect(
        name="vit-wrapper-cuts-gradients",
        scenarios=("multimodal/vit-*backward*", "multimodal/autowrap-*backward*"),
        since="0.19.0",
        # The probe gives this label only when the cut accounts for every gradient.
        fails_with=r"^gradient of \S+, cut at the all-gather, ",
    ),
    KnownDefect(
        name="vit-wrapper-refuses-positional-mask",
        scenarios=("multimodal/autowrap-positional-mask",),
        since="0.19.0",
        fails_with=r"^crash: .*UlyssesSPViTAttention\.forward\(\) takes 2 positional arguments but 3 were given",
    ),
    KnownDefect(
        name="scheduler-recurses-too-deep",
        scenarios=("schedule/chain-1000",),
        since="0.16.6",
        fails_with=r"^crash: .*RecursionError: maximum recursion depth exceeded",
    ),
    KnownDefect(
        name="no-grad-forward-keeps-parameters",
        scenarios=("training/stage3-no-grad-forward-nothing-kept",),
        since="0.16.8",
        fails_with=r"^\d+% of the parameters are gathered at once",
    ),
    KnownDefect(
        name="growing-loss-scale-halves-gradients",
        scenarios=("training/*-growing-scale",),
        since="0.14.4",
        fails_with=r"^step [35]: gradient of \S+ is scaled by 0\.(5|499\d*|500\d*) ",
    ),
    KnownDefect(
        name="direct-backward-divides-twice",
        scenarios=("training/stage2-accumulation-live-logits-direct-backward",),
        since="0.18.3",
        fails_with=r"^step \d+: gradient of \S+ is scaled by 0\.25 ",
    ),
    KnownDefect(
        name="fp32-accumulation-counts-twice",
        scenarios=("training/stage1-bf16-two-backwards-fp32-accumulation",),
        since="0.19.5",
        fails_with=r"^step \d+: gradient of \S+ is scaled by 1\.2[3-6]\d* ",
    ),
    KnownDefect(
        name="pipeline-clips-by-one-stage",
        scenarios=("training/stage0-accumulation-pipeline-clipping",),
        since="0.14.4",
        fails_with=r"^step \d+: gradient of \S+ is scaled by 1\.\d+ ",
    ),
    KnownDefect(
        name="stage1-export-drops-frozen",
        scenarios=("training/stage1-frozen-export",),
        since="0.14.4",
        fails_with=r"^zero_to_fp32's weight of blocks\.(1\.up\.\w+|3\.down\.weight) is missing$",
    ),
    KnownDefect(
        name="round-robin-misleads-accessors",
        scenarios=("training/stage2-read-gradients-round-robin",),
        since="0.14.4",
        fails_with=r"^step \d+: gradient read of |^crash: .*The size of tensor a \(\d+\) must match",
    ),
    *(
        KnownDefect(name=name, scenarios=(f"training/{glob}",), since=since, fails_with=f"^crash: .*{message}")
        for name, glob, since, message in (
            ("stage3-cannot-retain-graph", "stage3-two-backwards", "0.14.4", r"The size of tensor a \(0\) must match"),
            (
                "checkpointing-cannot-retain-graph",
                "stage1-deepspeed-checkpointing-two-backwards",
                "0.14.4",
                "'NoneType' object is not iterable",
            ),
            ("clipping-refuses-scalars", "stage0-scalar-clipping", "0.14.4", r"output with shape \[\] doesn't match"),
            ("leaf-model-released-early", "stage3-*coarse-modules", "0.16.0", r"output with shape \[1\] doesn't match"),
            ("timers-refuse-two-passes", "stage0-two-*-timers", "0.18.3", "timer (has already been|is not) started"),
            (
                "later-groups-have-no-state",
                "stage2-groups-rewrite-weights",
                "0.14.4",
                "not found in optimizer state fragment",
            ),
        )
    ),
)


def apply(record: Record, defects: tuple[KnownDefect, ...] = DEFECTS) -> Record:
    """Turn a listed failure into `known`, and say so when a listed defect is gone or has changed."""
    listed = [defect for defect in defects if defect.covers(record)]
    if not listed or record.status not in ("pass", "fail"):
        return record
    if unlisted := [fault for fault in record.faults if not any(defect.explains(fault) for defect in listed)]:
        note = f"this is not how the known defect {' or '.join(defect.name for defect in listed)} fails"
        return record.but(reason=unlisted[0].message, notes=(*record.notes, note))
    showing = [defect for defect in listed if any(map(defect.explains, record.faults))]
    gone = [
        f"the known defect {one.name} no longer shows: give it a `fixed_in`" for one in listed if one not in showing
    ]
    record = record.but(notes=(*record.notes, *gone))
    if not showing:
        return record
    example = next(filter(showing[0].explains, record.faults))
    return record.but(status="known", reason=f"{', '.join(defect.name for defect in showing)}: {example.message}")
