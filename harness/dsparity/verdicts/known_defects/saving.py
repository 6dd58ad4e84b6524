"""Those of exports and of universal checkpoints."""

from dsparity.verdicts.signs import KnownDefect, Sign, crash, raises

_DIVIDED = ("training/stage[12]-export-autotp", "training/stage2-export-experts", "training/stage2-export-autoep")

DEFECTS: tuple[KnownDefect, ...] = (
    KnownDefect(
        name="export-has-one-ranks-part",
        scenarios=_DIVIDED,
        since="0.20.3",
        signs=tuple(
            Sign(symptoms=("not-as-trained", "missing"), quantity="save_16bit_model's weight", tensor=tensor)
            for tensor in ("*_proj.weight", "*lm_head.weight", "*.experts.*")
        ),
    ),
    KnownDefect(
        name="zero-to-fp32-refuses-divided-models",
        scenarios=(*_DIVIDED, "training/stage3-export-autotp"),
        since="0.20.3",
        signs=tuple(
            Sign(symptoms=("raises",), quantity="zero_to_fp32's weight", error=error)
            for error in ("Expected 1 of * but found 2 files*", "*_expert_* is not a model state checkpoint")
        ),
    ),
    KnownDefect(
        name="universal-shares-one-step-count",
        scenarios=("training/stage3-groups-universal", "training/stage3-universal-autoep"),
        since="0.20.3",
        signs=(Sign(symptoms=("wrong",), quantity="update", steps=(4, 5), size=0.2),),
    ),
    KnownDefect(
        name="universal-keeps-first-groups-rate",
        scenarios=("training/stage3-groups-universal",),
        since="0.20.3",
        signs=(Sign(symptoms=("wrong", "scaled"), quantity="update", tensor="blocks.5.*.weight", steps=(4, 5)),),
    ),
    crash(
        "elastic-checkpoint-cannot-load",
        ("stage[12]-*resume*-elastic",),
        "0.20.3",
        (Sign(symptoms=("exception",), raised_at="*: assert BASE_OPTIMIZER_STATE_STEP in *"),),
    ),
    crash("universal-refuses-muon", ("stage2-universal-muon",), "0.20.3", raises("'exp_avg'", "KeyError")),
    crash(
        "universal-refuses-moe-layer",
        ("stage2-universal-experts", "stage2-experts-reshaped"),
        "0.20.3",
        raises("is invalid for input of size"),
    ),
)
