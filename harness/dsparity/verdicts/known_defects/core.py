"""Those of ZeRO, precision, sequence and tensor parallelism, and the training loop."""

from dsparity.schemas.course import LATE_STEP
from dsparity.verdicts.signs import OUT_OF_STEP, KnownDefect, Sign, crash, raises, steps_from


def _scaled(least: float, most: float, steps: tuple[int, ...] | None = None) -> tuple[Sign]:
    return (Sign(symptoms=("scaled",), quantity="gradient", factor=(least, most), steps=steps),)


def _unproven(expected: str, seen: str | None = None) -> Sign:
    return Sign(symptoms=("unproven",), expected=expected, seen=seen)


#: A tensor that is there, in its shape and finite, but has other values.
_OFF = ("wrong", "scaled", "zeros", "partly-missing")
_OFF_IN_ANY_WAY = (*_OFF, "missing", "not-zero", "share-lost", "share-scaled")
#: By one step of weight decay.
_STEPPED_AT_CONSTRUCTION = (
    Sign(symptoms=("moved-early",), size=3e-4, is_whole=True, in_sequels=True),
    Sign(symptoms=("count-ahead",), steps=(1,), in_sequels=True),
)
_STAGE_0_FP16 = ("zero/stage0-fp16-*", "autosp/stage0-fp16", "training/stage0-fp16-*")
_STAGE_0_BF16 = (
    *("zero/stage0-bf16-*", "autosp/stage0-bf16"),
    *(f"training/stage0-bf16-*{end}" for end in ("resume", "warm-start", "fresh-optimizer", "frozen-in-groups")),
    *(f"training/stage0-bf16-{end}" for end in ("clipping", "deepspeed-adam-clipping", "clipping-experts")),
)


DEFECTS: tuple[KnownDefect, ...] = (
    KnownDefect(
        name="stage0-fp16-loss-not-scaled",
        scenarios=_STAGE_0_FP16,
        since="0.18.3",
        # 1/256, the loss scale, and 1/512 once that has grown
        signs=(
            *_scaled(0.00389, 0.00393),
            *_scaled(0.001945, 0.001965, (LATE_STEP + 2,)),
            Sign(symptoms=("no-effect",), expected="backward starts from the loss *"),
        ),
    ),
    *(
        KnownDefect(name="stage0-steps-at-construction", scenarios=globs, since=since, signs=_STEPPED_AT_CONSTRUCTION)
        for globs, since in ((_STAGE_0_FP16, "0.14.4"), (_STAGE_0_BF16, "0.17.6"))
    ),
    KnownDefect(
        name="stage0-autocast-reduces-in-fp32",
        scenarios=("autocast/stage0-*", "training/stage0-autocast-overflow-*-fp16-autocast"),
        since="0.17.2",
        signs=(_unproven("gradients are reduced as *16", seen="all_reduce of *[0-9] fp32"),),
    ),
    *(
        KnownDefect(
            name="stage3-ignores-sequence-group",
            scenarios=("ulysses/stage3-ready-model",),
            since=since,
            fixed_in=until,
            signs=(
                *map(_unproven, ("a rank holds 1/*", "every gradient crosses *", "the weights are *")),
                Sign(symptoms=("unreduced",), quantity="gradient", steps=(1,), factor=(total - 5e-4, total + 5e-4)),
                Sign(symptoms=("ranks-differ",), steps=steps_from(1)),
            ),
        )
        # What the ranks' own gradients add up to. Stage 3 multiplies them by the size of the group from 0.20.2 on.
        for since, until, total in (("0.15.2", "0.20.2", 1), ("0.20.2", None, 2))
    ),
    KnownDefect(
        name="gathered-loss-doubles-gradients",
        scenarios=("ulysses/hf-gathered-loss",),
        since="0.20.2",
        signs=_scaled(1.9995, 2.0005),
    ),
    KnownDefect(
        name="autosp-cannot-checkpoint",
        scenarios=("autosp/checkpointing",),
        since="0.20.3",
        signs=(
            Sign(symptoms=("exception",), error="*The size of tensor a ((s*//2)) must match the size of tensor b (s*"),
        ),
    ),
    KnownDefect(
        name="fp16-masters-cannot-unscale",
        scenarios=("autocast/*-fp16-masters-*",),
        since="0.18.3",
        signs=raises("Attempting to unscale FP16 gradients"),
    ),
    KnownDefect(
        name="fusion-cuts-gradients",
        scenarios=tuple(f"multimodal/{adapter}-*backward*" for adapter in ("llava", "internvl", "qwen2vl")),
        since="0.19.0",
        signs=tuple(
            Sign(symptoms=("zeros",), quantity="gradient", tensor=f"{name}, cut at the all-gather,")
            for name in ("inputs.visual", "projection.*")
        ),
    ),
    KnownDefect(
        name="vit-wrapper-cuts-gradients",
        scenarios=("multimodal/vit-*backward*", "multimodal/autowrap-*backward*"),
        since="0.19.0",
        # The probe gives this label only when the cut accounts for every gradient.
        signs=(Sign(symptoms=_OFF_IN_ANY_WAY, quantity="gradient", tensor="*, cut at the all-gather,", is_whole=True),),
    ),
    KnownDefect(
        name="vit-wrapper-refuses-positional-mask",
        scenarios=("multimodal/autowrap-positional-mask",),
        since="0.19.0",
        signs=raises("UlyssesSPViTAttention.forward() takes 2 positional arguments but 3 were given"),
    ),
    KnownDefect(
        name="scheduler-recurses-too-deep",
        scenarios=("schedule/chain-1000",),
        since="0.16.6",
        signs=raises("maximum recursion depth exceeded", "RecursionError"),
    ),
    KnownDefect(
        name="no-grad-forward-keeps-parameters",
        scenarios=("training/stage3-no-grad-forward-nothing-kept",),
        since="0.16.8",
        signs=(Sign(symptoms=("gathered",)),),
    ),
    *(
        KnownDefect(
            name="growing-loss-scale-halves-gradients",
            scenarios=("training/*-growing-scale",),
            since=since,
            fixed_in=until,
            signs=_scaled(0.499, 0.501, steps=steps),
        )
        # The scale grows one step later from 0.17.1 on.
        for since, until, steps in (("0.14.4", "0.17.1", steps_from(2, 2)), ("0.17.1", None, steps_from(3, 2)))
    ),
    KnownDefect(
        name="direct-backward-divides-twice",
        scenarios=(
            "training/stage2-accumulation-live-logits-direct-backward",
            "training/stage1-accumulation-direct-backward-autotp",
        ),
        since="0.18.3",
        signs=_scaled(0.24995, 0.25005),
    ),
    KnownDefect(
        name="fp32-accumulation-counts-twice",
        scenarios=("training/stage1-bf16-two-backwards-fp32-accumulation",),
        since="0.19.5",
        signs=_scaled(1.23, 1.27),
    ),
    KnownDefect(
        name="fp32-accumulation-counts-twice",
        scenarios=("training/stage1-bf16-accumulation-fp32-accumulation-module-call",),
        since="0.19.5",
        signs=(Sign(symptoms=("wrong",), quantity="gradient"),),
    ),
    KnownDefect(
        name="tiled-loss-ignores-its-weight",
        scenarios=("training/tiled-loss-sum-weighted",),
        since="0.20.3",
        signs=(_scaled(3.999, 4.001)[0].replace(tensor="head.*"),),
    ),
    KnownDefect(
        name="pipeline-clips-by-one-stage",
        scenarios=("training/stage0-accumulation-pipeline-clipping",),
        since="0.14.4",
        signs=(*_scaled(1.0, 1.9995), Sign(symptoms=("wrong",), quantity="gradient norm", in_sequels=True)),
    ),
    KnownDefect(
        name="stage0-clips-without-experts",
        scenarios=("training/stage0-bf16-clipping-experts",),
        since="0.20.3",
        signs=(
            _scaled(1.0, 1.3)[0].replace(in_sequels=True),
            Sign(symptoms=("wrong",), quantity="gradient norm", size=0.3, in_sequels=True),
        ),
    ),
    KnownDefect(
        name="stage1-export-drops-frozen",
        scenarios=("training/stage1-frozen-export", "training/stage1-export-empty"),
        since="0.14.4",
        signs=tuple(
            Sign(symptoms=("missing",), quantity="zero_to_fp32's weight", tensor=name)
            for name in ("blocks.1.up.*", "blocks.3.down.weight", "oddities.nothing")
        ),
    ),
    KnownDefect(
        name="round-robin-misleads-accessors",
        scenarios=("training/stage2-read-gradients-round-robin",),
        since="0.14.4",
        signs=(
            Sign(symptoms=(*_OFF_IN_ANY_WAY, "shape", "not-finite", "scaled-together"), quantity="gradient read"),
            Sign(symptoms=("exception",), error="*The size of tensor a (*) must match*"),
        ),
    ),
    crash(
        "stage3-cannot-retain-graph",
        ("stage3-two-backwards", "stage3-*-checkpointing-two-backwards-*"),
        "0.14.4",
        raises("The size of tensor a (0) must match"),
    ),
    crash(
        "checkpointing-cannot-retain-graph",
        ("stage[12]-deepspeed-checkpointing-two-backwards*",),
        "0.14.4",
        raises("'NoneType' object is not iterable"),
    ),
    crash(
        "stage3-bucket-refuses-repeats",
        ("stage3-reused-*-checkpointing-one-bucket", "stage3-*-checkpointing-two-forwards-one-bucket"),
        "0.14.4",
        (Sign(symptoms=("exception",), exception="AssertionError", raised_at="*: assert len(set(p.ds_id for p in *"),),
    ),
    crash(
        "clipping-refuses-scalars", ("stage0-scalar-clipping",), "0.14.4", raises("output with shape [] doesn't match")
    ),
    crash(
        "leaf-model-released-early",
        ("stage3-*coarse-modules",),
        "0.16.0",
        raises("output with shape [1] doesn't match"),
    ),
    crash(
        "timers-refuse-two-passes",
        ("stage0-two-*-timers", "stage0-two-*-profiled", "stage0-timers-failed-forward", "stage0-timers-module-call"),
        "0.18.3",
        raises("timer has already been started") + raises("timer is not started"),
    ),
    crash(
        "autotp-overlap-refuses-autocast",
        ("stage1-autocast-autotp-overlapped-reductions",),
        "0.20.3",
        raises("to have the same dtype"),
    ),
    crash(
        "autotp-prefetches-out-of-step",
        ("stage3-zero-init-autotp-uneven-heads",),
        "0.20.3",
        OUT_OF_STEP,
    ),
    KnownDefect(
        name="autotp-caches-one-ranks-backward",
        scenarios=("training/stage1-resume-autotp-deepcompile",),
        since="0.20.3",
        signs=(Sign(symptoms=("wrong",), quantity="gradient"),),
    ),
    crash("autotp-breaks-phi3", ("stage0-autotp-phi3-preset",), "0.20.3", raises("shapes cannot be multiplied")),
    crash(
        "zero-refuses-torch-schedulers", ("stage2-cosine-annealing",), "0.14.4", raises("is not an Optimizer"), "0.20.4"
    ),
    crash(
        "later-groups-have-no-state",
        ("stage2-groups-rewrite-weights",),
        "0.14.4",
        raises("not found in optimizer state fragment"),
    ),
)
