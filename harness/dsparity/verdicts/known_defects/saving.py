"""Those of checkpoints and exports."""

from dsparity.verdicts.signs import KnownDefect, Sign, crash, raises, steps_from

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
        scenarios=(
            "training/stage3-groups-universal",
            "training/stage3-universal-autoep",
            "training/stage3-universal-sub-groups",
        ),
        since="0.20.3",
        fixed_in="0.20.4",
        signs=(Sign(symptoms=("wrong",), quantity="update", steps=steps_from(4), size=0.2),),
    ),
    KnownDefect(
        name="universal-keeps-first-groups-rate",
        scenarios=("training/stage3-groups-universal",),
        since="0.20.3",
        fixed_in="0.20.4",
        signs=(Sign(symptoms=("wrong", "scaled"), quantity="update", tensor="blocks.5.*.weight", steps=steps_from(4)),),
    ),
    crash(
        "elastic-checkpoint-cannot-load",
        ("stage[12]-*resume*-elastic",),
        "0.20.3",
        (Sign(symptoms=("exception",), raised_at="*: assert BASE_OPTIMIZER_STATE_STEP in *"),),
    ),
    crash(
        "universal-refuses-muon",
        ("stage2-universal-muon", "stage2-sgd-universal", "stage[23]-universal-amsgrad"),
        "0.20.3",
        raises("'exp_avg'", "KeyError")
        + raises("'max_exp_avg_sq'", "KeyError")
        + raises("state ['momentum_buffer']: expected both Adam moments"),
    ),
    crash("writer-needs-deepspeeds-launcher", ("stage2-resume-python-writer",), "0.20.3", raises("'CROSS_SIZE'")),
    crash(
        "writer-needs-a-parallel-unit",
        ("stage2-*-lone-ranks-python-writer",),
        "0.20.3",
        raises("no attribute 'dp_rank'"),
    ),
    KnownDefect(
        name="checkpoint-omits-left-out-weights",
        scenarios=("training/stage2-frozen-export-left-out", "training/stage3-frozen-resume-left-out"),
        since="0.20.3",
        signs=(
            Sign(symptoms=("missing",), quantity="zero_to_fp32's weight", tensor="blocks.[13].*"),
            Sign(symptoms=("frozen-moved",), tensor="blocks.[13].*", steps=(4,)),
            Sign(symptoms=("wrong",), steps=(4,)),
        ),
    ),
    KnownDefect(
        name="stage0-keeps-old-masters",
        scenarios=("training/stage0-bf16-fresh-optimizer",),
        since="0.20.3",
        signs=(Sign(symptoms=("stale", "moved-early"), steps=(0,)),),
    ),
    KnownDefect(
        name="nvme-resumes-without-moments",
        scenarios=("training/stage3-cpu-optimizer-resume-nvme-optimizer",),
        since="0.20.3",
        signs=tuple(
            Sign(symptoms=("wrong",), quantity=one, steps=steps_from(4))
            for one in ("gradient", "second moment", "update")
        ),
    ),
    KnownDefect(
        name="nvme-resumes-without-moments",
        scenarios=("training/stage3-cpu-optimizer-nvme-optimizer-rolled-back",),
        since="0.20.3",
        signs=(Sign(symptoms=("wrong",), quantity="update", steps=steps_from(3), size=0.1),),
    ),
    KnownDefect(
        name="nvme-forgets-small-groups",
        scenarios=("training/stage3-cpu-optimizer-groups-fresh-optimizer-nvme-optimizer",),
        since="0.20.3",
        signs=tuple(Sign(symptoms=("not-as-given",), tensor=one, steps=(0,)) for one in ("*.bias", "blocks.5.*")),
    ),
    crash(
        "universal-refuses-moe-layer",
        ("stage2-universal-experts", "stage2-experts-reshaped"),
        "0.20.3",
        raises("is invalid for input of size"),
    ),
    KnownDefect(
        name="universal-drops-frozen",
        scenarios=("training/stage[123]-frozen-universal",),
        since="0.19.5",
        signs=(
            Sign(symptoms=("frozen-moved",), tensor="blocks.[13].*", steps=(4,)),
            Sign(symptoms=("wrong",), steps=(4,)),
        ),
    ),
    crash(
        "universal-refuses-nvme",
        ("stage3-cpu-optimizer-universal-nvme-optimizer",),
        "0.20.3",
        raises("exceeds dimension size (0)"),
    ),
    crash(
        "universal-refuses-scalars",
        ("stage[12]-scalar-universal",),
        "0.18.2",
        raises("zero-dimensional tensor"),
        "0.20.4",
    ),
    crash("client-state-cannot-be-saved-again", ("*-client-state-kept",), "0.19.5", raises("reserved checkpoint key")),
    KnownDefect(
        name="export-drops-second-names",
        scenarios=("training/stage2-aliased-export-script",),
        since="0.18.2",
        signs=(Sign(symptoms=("missing",), quantity="zero_to_fp32's weight", tensor="layers.aliased.again.*"),),
    ),
    crash("writer-refuses-autotp", ("stage0-resume-autotp-python-writer",), "0.20.3", raises("get_pipeline_model")),
    crash(
        "universal-cannot-change-stage",
        ("stage[23]-*-universal-restaged",),
        "0.20.3",
        (Sign(symptoms=("exception",), raised_at="*: assert len(self.ckpt_list) > 0"),),
        "0.20.4",
    ),
    crash("writer-cannot-load", ("stage3-resume-lone-ranks-python-writer",), "0.20.3", raises("Weights only load")),
    crash(
        "nvme-cannot-save-twice",
        ("stage3-cpu-optimizer-nvme-optimizer-saving",),
        "0.20.3",
        raises("offloaded_tensors", "FileExistsError"),
    ),
    KnownDefect(
        name="hpz-keeps-old-frozen-weights",
        scenarios=("training/stage3-frozen-resume-hpz",),
        since="0.19.5",
        signs=tuple(
            Sign(symptoms=("wrong",), quantity=one, steps=steps_from(4)) for one in ("loss", "output", "gradient")
        ),
    ),
    crash(
        "serial-loading-needs-one-node",
        ("stage3-resume-lone-ranks-serial-loading",),
        "0.20.4",
        # The last rank sends to one that does not exist, and gloo does not check.
        (Sign(symptoms=("exit", "deadline", "out-of-step")), Sign(symptoms=("exception",), raised_at="*.send(*")),
    ),
    crash(
        "fp32-accumulation-cannot-save-adagrad",
        ("stage1-bf16-resume-fp32-accumulation-adagrad",),
        "0.20.3",
        (Sign(symptoms=("exception",), exception="KeyError", raised_at="*bf16_optimizer.py*optimizer.state_dict()"),),
    ),
)
