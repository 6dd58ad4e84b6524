"""Those of awkward parameters, layers and parameter groups."""

from dsparity.verdicts.signs import OUT_OF_STEP, KnownDefect, Sign, crash, raises

DEFECTS: tuple[KnownDefect, ...] = (
    crash(
        "initialize-refuses-strided-weights",
        ("stage[23]-transposed", "stage[23]-channels-last"),
        "0.19.9",
        raises("self.stride(-1) must be 1 to view"),
    ),
    crash(
        "stage3-refuses-empty-weights",
        ("stage3-empty",),
        "0.20.3",
        (
            Sign(
                symptoms=("exception",),
                exception="AssertionError",
                error="*'NOT_AVAILABLE', 'numel': 0, 'ds_numel': 0*",
            ),
        ),
    ),
    crash(
        "flat-zero-refuses-frozen-groups",
        ("stage2-frozen-frozen-in-groups", "stage1-bf16-frozen-fp32-accumulation-frozen-in-groups"),
        "0.20.3",
        (
            Sign(symptoms=("exception",), exception="IndexError", raised_at="*: param_dtype = self.bit16_groups*"),
            *raises("expected a non-empty list of Tensors"),
        ),
    ),
    crash(
        "joint-edit-refuses-odd-sizes",
        ("stage3-odd-sizes-edit-together", "stage3-odd-sizes-rewrite-weights", "stage3-odd-sizes-edit-gradients"),
        "0.20.3",
        raises("exceeds dimension size"),
    ),
    crash("stage3-refuses-inner-gradients", ("stage3-inner-gradient",), "0.20.3", raises("mat2 must be a matrix")),
    crash("stage3-refuses-vmap", ("stage3-vmapped",), "0.20.3", raises("it does not have vmap support")),
    crash(
        "zero-init-recurses-in-wrappers",
        ("stage3-zero-init-delegating", "stage3-zero-init-bypassed-hooks"),
        "0.20.3",
        raises("maximum recursion depth exceeded", "RecursionError"),
    ),
    crash("zero-init-copies-no-weights", ("zero-init-copied-*",), "0.18.2", raises("'numel': 0, 'ds_numel': 0")),
    crash("zero-init-leaves-fp32", ("zero-init-afterwards-bf16",), "0.18.2", raises("must have the same dtype")),
    KnownDefect(
        name="zero-init-breaks-apply",
        scenarios=("training/zero-init-chained-*",),
        since="0.18.2",
        signs=(
            Sign(symptoms=("missing",), quantity="weight", tensor="1.*"),
            *raises("'NoneType' object is not callable", "TypeError"),  # in the metered run, which calls that layer
        ),
    ),
    crash("tiled-mlp-skips-reduction", ("stage2-tiled-mlp-ragged",), "0.20.3", OUT_OF_STEP),
    crash(
        "leaf-that-returns-a-dict-is-not-reduced",
        ("stage3-nested-output-leaf-modules",),
        "0.20.3",
        (
            Sign(symptoms=("exception",), raised_at="*: p.grad.record_stream(*"),  # which only a CPU's tensor refuses
            Sign(symptoms=("zeros",), quantity="gradient", tensor="blocks.2.*"),
            Sign(symptoms=("unproven",), expected="every gradient crosses the wire"),
        ),
    ),
    crash("skipping-on-one-rank-aborts", ("stage[12]-unused-on-one-rank",), "0.20.3", OUT_OF_STEP),
)
