"""`engine.compile()`, with plain torch.compile and with DeepCompile, against an eager stage-0 engine."""

from collections.abc import Iterator
from itertools import product

from dsparity.catalogue.parts import LOW_RATE_ADAM, MODELS, WIDE_MODELS
from dsparity.catalogue.training import of_traits
from dsparity.catalogue.traits import compose
from dsparity.catalogue.variants import on_ranks, variant
from dsparity.schemas.scenario import Scenario
from dsparity.training.features.precision.dtypes import PRECISIONS

QUICK = {"compile/stage2-fp32-mlp", "compile/deepcompile-stage3-bf16-llama"}

#: DeepCompile recompiles with its profile-guided passes at the sixth step.
_DEEPCOMPILE_STEPS = 8
_DEEPCOMPILED = (("fp32", "mlp"), ("bf16", "llama"))
_OFFLOADS = {None: "", "cpu": ", optimizer on the CPU", "nvme": ", optimizer on NVMe"}
_OFFLOAD_PASSES = {
    "optimizer": "offload_opt_states",
    "parameters": "offload_parameters",
    "activations": "offload_activation",
}
#: What real models and loops do to a graph, as traits of the training family.
_OF_REAL_RUNS = (
    *("stage1 accumulation", "stage2 accumulation tiny-buckets", "stage3 accumulation odd-sizes"),
    *("stage3 frozen tied", "stage3 autocast", "stage3 ragged", "stage3 split-weight"),
    *(f"stage{stage} {more}" for stage in (1, 3) for more in ("checked-values self-taught", "evaluation")),
    *("stage3 viewed-weight sliced-table attention", "stage3 checkpointing", "stage3 bf16 scalar one-element"),
    *("stage2 bf16 clipping groups resume", "stage3 clipping groups resume", "stage3 sometimes-unused"),
)
#: On more ranks, these give one a new graph and the others none, which DeepCompile does not survive.
_OF_ONE_RANK = ("stage3 ragged", "stage1 fp16 overflow", "stage3 fp16 overflow")


def scenarios() -> Iterator[Scenario]:
    for stage, precision, offload in product((1, 2, 3), PRECISIONS, _OFFLOADS):
        if offload != "nvme" or stage == 3:
            yield _compiled(stage, precision, "mlp", offload)
    for stage in (1, 2, 3):
        yield _compiled(stage, "bf16", "llama", None)
    yield from on_ranks(_compiled(2, "fp32", "mlp", None), 1, 4)

    for stage, (precision, model) in product((1, 2, 3), _DEEPCOMPILED):
        yield _deepcompiled(stage, precision, model)
    yield from on_ranks(_deepcompiled(3, "bf16", "llama"), 4)
    for (precision, model), (target, key) in product(_DEEPCOMPILED, _OFFLOAD_PASSES.items()):
        offload = "cpu" if target == "parameters" else None  # that pass works on top of ZeRO's own offload
        fields = {"deepcompile_offload": key, "offload_optimizer": offload, "offload_parameters": offload}
        base = _deepcompiled(3, precision, model)
        yield variant(base, f"offload-{target}", f"with the pass that offloads {target}", **fields)
    yield from map(_of_a_real_run, _OF_REAL_RUNS)
    for names in _OF_ONE_RANK:
        yield from on_ranks(_of_a_real_run(names), 1)


def _of_a_real_run(names: str) -> Scenario:
    eager = of_traits(names.split())
    return Scenario(
        id=eager.id.replace("training/", "compile/deepcompile-"),
        description=f"DeepCompile: {eager.description[0].lower()}{eager.description[1:]}",
        workload=eager.workload.replace(compiler="deepcompile", steps=_DEEPCOMPILE_STEPS),
        gpu_branches=True,
    )


def _compiled(stage: int, precision: str, model: str, offload: str | None) -> Scenario:
    eager = compose(f"{precision} deepspeed-adam", model=MODELS[model])
    if offload == "nvme":
        eager = eager.replace(model=WIDE_MODELS[model], optimizer=LOW_RATE_ADAM)
    return Scenario(
        id=f"compile/stage{stage}-{precision}-{model}{f'-{offload}' if offload else ''}",
        description=f"torch.compile, stage {stage}, {precision}, {model}{_OFFLOADS[offload]}",
        workload=eager.replace(stage=stage, offload_optimizer=offload, compiler="torch"),
        counterpart=eager,
    )


def _deepcompiled(stage: int, precision: str, model: str) -> Scenario:
    eager = compose(f"{precision} deepspeed-adam", model=MODELS[model], steps=_DEEPCOMPILE_STEPS)
    return Scenario(
        id=f"compile/deepcompile-stage{stage}-{precision}-{model}",
        description=f"DeepCompile, stage {stage}, {precision}, {model}",
        workload=eager.replace(stage=stage, compiler="deepcompile"),
        counterpart=eager,
        gpu_branches=True,
    )
