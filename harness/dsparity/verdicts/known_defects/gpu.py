"""Those of code that only a GPU runs."""

from dsparity.verdicts.signs import KnownDefect, Sign

_OFFLOADED = "compile/deepcompile-stage3-*-offload-parameters"

#: A test makes each of these bite.
RACES: tuple[KnownDefect, ...] = (
    KnownDefect(
        name="stage3-gathers-before-the-update",
        scenarios=("streams/stage3-bf16-accumulation", "streams/stage3-free-running"),
        devices=("emulated", "cuda"),
        since="0.20.4",
        signs=(
            Sign(
                symptoms=("unordered",),
                expected="the read in *all_gather* comes after the write in _reassign_or_swap_out_*",
            ),
        ),
    ),
)
DEFECTS = (
    *RACES,
    KnownDefect(
        name="deepcompile-offload-trains-nothing",
        scenarios=(_OFFLOADED,),
        devices=("emulated", "cuda"),
        since="0.20.4",
        signs=(Sign(symptoms=("zeros",), quantity="gradient"),),
    ),
    KnownDefect(
        name="deepcompile-offload-does-not-wait",
        scenarios=(_OFFLOADED,),
        devices=("emulated",),  # on CUDA, DeepCompile's streams are not checked
        since="0.20.4",
        signs=(Sign(symptoms=("unordered", "reused"), expected="* comes after the * in offload"),),
    ),
    KnownDefect(
        name="deepcompile-stage1-cannot-accumulate",
        scenarios=("compile/deepcompile-stage1-accumulation",),
        devices=("emulated", "cuda"),
        since="0.20.4",
        signs=(Sign(symptoms=("exit",), error="killed by signal 6 *"),),
    ),
    KnownDefect(
        name="superoffload-rollback-loses-precision",
        scenarios=("training/stage3-*-clipping-superoffload",),
        devices=("emulated", "cuda"),
        since="0.20.4",
        signs=(Sign(symptoms=("wrong", "scaled"), quantity="second moment", size=5e-5, is_whole=True),),
    ),
)
