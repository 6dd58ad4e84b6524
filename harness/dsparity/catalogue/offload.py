"""Optimizer state and parameters offloaded to the CPU or to NVMe, against DistributedDataParallel."""

from collections.abc import Iterator
from itertools import product

from dsparity.catalogue.parts import LLAMA_1B, LLAMA_100M, LOW_RATE_ADAM, MODELS, TORCH_ADAM, WIDE_MODELS
from dsparity.catalogue.traits import compose
from dsparity.catalogue.variants import on_ranks, variant
from dsparity.schemas.scenario import Scenario
from dsparity.training.features.precision.dtypes import PRECISIONS

QUICK = {
    "offload/stage2-cpu-optimizer-fp32-mlp",
    "offload/stage3-cpu-both-bf16-llama",
    "offload/stage2-cpu-optimizer-bf16-llama100m",
}

#: What is offloaded: its description, and whether that is the optimizer and the parameters.
_TARGETS = {
    "optimizer": ("optimizer", True, False),
    "parameters": ("parameters", False, True),
    "both": ("optimizer and parameters", True, True),
}


def scenarios() -> Iterator[Scenario]:
    for precision, model in (*product(PRECISIONS, ["mlp"]), ("bf16", "llama")):
        for stage in (1, 2):
            yield _scenario(stage, "cpu", "optimizer", precision, model)
        for target in _TARGETS:
            yield _scenario(3, "cpu", target, precision, model)
        for target in ("optimizer", "both"):
            yield _scenario(3, "nvme", target, precision, model)

    for stage, target in ((2, "optimizer"), (3, "both")):
        base = _scenario(stage, "cpu", target, "bf16", "llama")
        yield from on_ranks(base, 1, 4)
        yield variant(base, "torch-adam", "torch's AdamW passed in", optimizer=TORCH_ADAM)
        for size, spec in (("100m", LLAMA_100M), ("1b", LLAMA_1B)):
            yield base.replace(
                id=f"{base.id}{size}",
                description=f"{base.description} of about {size.upper()} parameters",
                workload=base.workload.replace(model=spec, optimizer=LOW_RATE_ADAM),
                cuda_only=True,
                large=True,
            )


def _scenario(stage: int, device: str, target: str, precision: str, model: str) -> Scenario:
    what, optimizer, parameters = _TARGETS[target]
    base = compose(f"stage{stage} {precision} deepspeed-adam", model=MODELS[model])
    if device == "nvme":
        base = base.replace(model=WIDE_MODELS[model], optimizer=LOW_RATE_ADAM)
    return Scenario(
        id=f"offload/stage{stage}-{device}-{target}-{precision}-{model}",
        description=f"Stage {stage}, {what} on {'NVMe' if device == 'nvme' else 'the CPU'}, {precision}, {model}",
        workload=base.replace(
            offload_optimizer=device if optimizer else None, offload_parameters=device if parameters else None
        ),
    )
