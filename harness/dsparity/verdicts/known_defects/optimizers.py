"""Those of Muon and ZenFlow."""

from dsparity.verdicts.signs import KnownDefect, Sign, crash, raises, steps_from

_FLAT_ZENFLOW = ("training/stage[12]-cpu-optimizer-zenflow",)
_SIZES_DIFFER = (Sign(symptoms=("exception",), error="The size of tensor a (*", raised_at="*: exp_avg.lerp_(*"),)


def _wrong(quantity: str, tensor: str | None = None, steps: tuple[int, ...] | None = None) -> Sign:
    return Sign(symptoms=("wrong",), quantity=quantity, tensor=tensor, steps=steps)


def _at_stage_3(name: str, trait: str, signs: tuple[Sign, ...]) -> KnownDefect:
    return crash(name, (f"stage3-cpu-optimizer-{trait}-zenflow",), "0.20.3", signs)


DEFECTS: tuple[KnownDefect, ...] = (
    KnownDefect(
        name="muon-clips-its-update",
        scenarios=("training/stage[123]-*clipping-muon",),
        since="0.20.3",
        signs=(
            _wrong("gradient norm").replace(in_sequels=True),
            _wrong("update", "*.weight").replace(in_sequels=True),
            Sign(symptoms=("scaled",), quantity="gradient", factor=(0.05, 0.5), in_sequels=True),
        ),
    ),
    KnownDefect(
        name="muon-clips-its-update",
        scenarios=("training/stage[123]-read-gradients-muon",),
        since="0.20.3",
        signs=(_wrong("gradient norm"), _wrong("gradient read")),
    ),
    KnownDefect(
        name="muon-momentum-keeps-old-scale",
        scenarios=("training/stage2-fp16-overflow-*muon*",),
        since="0.20.3",
        signs=(_wrong("update", "*.weight", steps=steps_from(3)).replace(size=0.5),),
    ),
    KnownDefect(
        name="muon-momentum-keeps-old-scale",
        scenarios=("training/stage2-fp16-muon", "training/stage1-fp16-accumulation-mix-9df0a2"),
        since="0.20.3",
        signs=(_wrong("update", "*.weight", steps=steps_from(11)).replace(size=0.5),),  # once the scale has grown
    ),
    KnownDefect(
        name="muon-stalls-under-fp16-autocast",
        scenarios=("training/stage[23]-autocast-fp16-autocast-muon",),
        since="0.20.3",
        signs=(_wrong("update", "*.weight"),),
    ),
    KnownDefect(
        name="muon-resumes-without-momentum",
        scenarios=("training/stage3-resume-momentum-in-memory-muon",),
        since="0.20.3",
        signs=(_wrong("update", "*.weight", steps=steps_from(4)),),
    ),
    KnownDefect(
        name="muon-loses-adams-gradients",
        scenarios=("training/stage2-bf16-fp32-accumulation-muon",),
        since="0.20.3",
        signs=(Sign(symptoms=("zeros",), quantity="gradient", tensor="*.bias"),),
    ),
    KnownDefect(
        name="muon-sees-one-slice",
        scenarios=("training/stage0-autotp-muon",),
        since="0.20.3",
        signs=(_wrong("update", "*_proj.weight"),),
    ),
    KnownDefect(
        name="zenflow-scrambles-matrices",
        scenarios=_FLAT_ZENFLOW,
        since="0.19.7",
        signs=(Sign(symptoms=("not-as-given",), tensor="*.weight"), _wrong("update", "*.weight", steps=(2, 4, 6, 8))),
    ),
    KnownDefect(
        name="zenflow-picks-other-columns",
        scenarios=_FLAT_ZENFLOW,
        since="0.19.6",
        signs=(Sign(symptoms=("wrong-choice",), steps=(1,)),),
    ),
    _at_stage_3(
        "zenflow-resumes-other-weights",
        "resume",
        tuple(_wrong(quantity, steps=(5, 6, 7, 8)) for quantity in ("loss", "output", "update")),
    ),
    _at_stage_3("zenflow-exports-transposed", "export", (Sign(symptoms=("not-as-trained",)),)),
    _at_stage_3("zenflow-cannot-choose-anew", "new-columns", _SIZES_DIFFER),
    _at_stage_3("zenflow-refuses-odd-sizes", "odd-sizes", _SIZES_DIFFER),
    _at_stage_3("zenflow-refuses-small-buckets", "tiny-buckets", raises("view size is not compatible")),
    _at_stage_3("zenflow-cannot-checkpoint", "checkpointing", raises("mat1 and mat2 shapes cannot be multiplied")),
)
