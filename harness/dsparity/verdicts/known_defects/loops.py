"""Those of loops that drop a batch, freeze a layer or change the batch size, and of fp16 autocast."""

from dsparity.verdicts.signs import OUT_OF_STEP, KnownDefect, Sign, crash, raises, steps_from


def _wrong(*quantities: str, steps: tuple[int, ...] | None = None) -> tuple[Sign, ...]:
    return tuple(Sign(symptoms=("wrong",), quantity=one, steps=steps, in_sequels=True) for one in quantities)


DEFECTS: tuple[KnownDefect, ...] = (
    KnownDefect(
        name="zero-grad-keeps-gradients",
        scenarios=("training/stage[12]-*discarded-gradients",),
        since="0.20.3",
        signs=(Sign(symptoms=("scaled",), quantity="gradient", factor=(1.999, 2.001), steps=(3,)),),
    ),
    KnownDefect(
        name="frozen-layers-keep-moving",
        scenarios=("training/stage[23]-frozen-for-a-step",),
        since="0.20.3",
        signs=(Sign(symptoms=("frozen-moved",), tensor="blocks.4.*", steps=(3,)),),
    ),
    KnownDefect(
        name="new-batch-size-steps-early",
        scenarios=("training/stage2-accumulation-ramped-batch-three-batches",),
        since="0.20.3",
        signs=_wrong("loss", "output", "gradient", steps=steps_from(3)),
    ),
    KnownDefect(
        name="fp16-autocast-clips-scaled-gradients",
        scenarios=("training/stage[23]-autocast-clipping-fp16-autocast",),
        since="0.20.3",
        signs=(*_wrong("gradient norm"), Sign(symptoms=("zeros",), quantity="gradient", in_sequels=True)),
    ),
    KnownDefect(
        name="fp16-autocast-clips-scaled-gradients",
        scenarios=("training/stage2-autocast-read-gradients-fp16-autocast",),
        since="0.20.3",
        signs=_wrong("gradient norm"),
    ),
    KnownDefect(
        name="autocast-scale-never-falls",
        scenarios=(
            "training/stage[23]-autocast-overflow-fp16-autocast",
            "training/stage1-autocast-fp16-autocast-overflowing-step",
        ),
        since="0.19.8",
        signs=(Sign(symptoms=("scale-moved",), steps=(2, 4)),),
    ),
    KnownDefect(
        name="stage0-autocast-misses-skipped-steps",
        scenarios=("training/stage0-autocast-overflow-resume-fp16-autocast",),
        since="0.18.2",
        signs=(Sign(symptoms=("miscounted",)),),
    ),
    KnownDefect(
        name="stage0-autocast-misses-skipped-steps",
        scenarios=("training/stage0-autocast-overflow-warmup-fp16-autocast",),
        since="0.18.2",
        signs=(
            Sign(symptoms=("miscounted",)),
            Sign(symptoms=("scaled",), quantity="update", steps=(3, 4), factor=(1, 4.2)),
        ),
    ),
    KnownDefect(
        name="autocast-scale-is-not-saved",
        scenarios=("training/stage0-autocast-overflow-resume-fp16-autocast",),
        since="0.18.2",
        signs=(Sign(symptoms=("scale-moved",), steps=(4,)),),
    ),
    crash(
        "data-loader-refuses-ulysses", ("stage2-data-loader-ulysses-hf",), "0.20.3", raises("get_data_parallel_world")
    ),
    KnownDefect(
        name="module-call-overlaps-too-early",
        scenarios=("training/stage1-accumulation-outside-loss-*overlap*",),
        since="0.20.3",
        signs=(Sign(symptoms=("wrong",), quantity="gradient", tensor="critic.*"),),
    ),
    KnownDefect(
        name="sparse-gradients-skip-predivide",
        scenarios=("training/stage0-predivide-sparse",),
        since="0.20.3",
        signs=(Sign(symptoms=("scaled",), quantity="gradient", tensor="layers.sparse.*", factor=(3.999, 4.001)),),
    ),
    KnownDefect(
        name="module-call-overlaps-too-early",
        scenarios=("training/stage1-accumulation-overlap-module-call",),
        since="0.18.3",
        signs=_wrong("gradient"),
    ),
    KnownDefect(
        name="auto-cast-skips-keywords",
        scenarios=("training/stage2-fp16-cast-inputs",),
        since="0.20.3",
        signs=(Sign(symptoms=("no-effect",), expected="* given by keyword *"),),
    ),
    crash(
        "stage3-remembers-failed-forward",
        ("stage3-failed-forward-generating", "stage3-failed-forward-gathering"),
        "0.20.3",
        (*raises("still active in submodules"), Sign(symptoms=("exception",), raised_at="*a param in flight*")),
    ),
    crash("profiler-gathers-on-one-rank", ("stage3-nothing-kept-profiled-recurrent",), "0.20.3", OUT_OF_STEP),
    crash(
        "stage3-keeps-inference-tensors",
        ("stage3-accumulation-*inference-mode*",),
        "0.20.3",
        raises("Inference tensors cannot be"),
    ),
    crash(
        "stage3-trace-misses-borrowed-weights",
        ("stage3-resume-persistence-attention",),
        "0.20.3",
        raises("tracing error at step"),
    ),
    KnownDefect(
        name="direct-backward-misses-outside-terms",
        scenarios=("training/stage2-accumulation-outside-loss-direct-backward",),
        since="0.18.3",
        signs=(Sign(symptoms=("scaled",), quantity="gradient", tensor="critic.*", factor=(3.999, 4.001)),),
    ),
    KnownDefect(
        name="offload-clips-by-unedited-norm",
        scenarios=("training/stage[12]-cpu-optimizer-clipping-edit-gradients",),
        since="0.19.5",
        signs=(
            *_wrong("gradient norm"),
            Sign(symptoms=("scaled",), quantity="gradient", factor=(0.8, 1.25), in_sequels=True),
        ),
    ),
    KnownDefect(
        name="unmanaged-accumulation-misleads-accessors",
        scenarios=tuple(
            f"training/{place}-accumulation-unmanaged-accumulation-*-gradients"
            for place in ("stage2", "stage[123]-cpu-optimizer")
        ),
        since="0.19.5",
        signs=(
            Sign(symptoms=("wrong", "zeros"), quantity="gradient read"),
            *raises("Gradients are only available"),
            *(
                Sign(symptoms=("scaled",), quantity="gradient", tensor=one)
                for one in ("blocks.0.up.weight", "blocks.5.down.weight")
            ),
        ),
    ),
    crash(
        "offload-states-refuses-frozen",
        ("stage3-frozen-deepspeed-adam-offload-states",),
        "0.20.3",
        (Sign(symptoms=("exception",), raised_at="*: tensor.data = cpu_buffer.narrow(*"),),
    ),
    crash(
        "fp32-accumulation-cannot-offload-states",
        ("stage1-bf16-offload-states-fp32-accumulation",),
        "0.20.3",
        raises("no attribute 'offload_states'"),
    ),
    crash(
        "direct-backward-refuses-two-forwards",
        ("stage[123]-direct-backward-two-forwards",),
        "0.19.6",
        (Sign(symptoms=("exception",), exception="KeyError", raised_at="*self.averaged_gradients[[]i]*"),),
    ),
)
