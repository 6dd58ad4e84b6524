"""`torch_autocast`, over fp32 weights and with 16-bit master state, against DDP under `torch.autocast`."""

from collections.abc import Iterator
from itertools import product

from dsparity.catalogue.parts import HIGH_RATE_ADAM, MODELS
from dsparity.catalogue.traits import compose
from dsparity.catalogue.variants import on_ranks
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Precision

QUICK = {"autocast/stage2-bf16-llama", "autocast/stage3-bf16-masters-mlp", "autocast/stage2-fp16-masters-mlp"}

_OVER_FP32 = {"bf16": "autocast", "fp16": "autocast fp16-autocast"}
_BF16_MASTERS = Precision(weights="bf16", autocast="bf16", masters="bf16", moments="bf16")
_FP16_MASTERS = Precision(weights="fp16", autocast="fp16", masters="fp16", loss_scale_power=8)


def scenarios() -> Iterator[Scenario]:
    for stage, dtype, model in product(range(4), _OVER_FP32, MODELS):
        scenario = Scenario(
            id=f"autocast/stage{stage}-{dtype}-{model}",
            description=f"Stage {stage}, {dtype} autocast over fp32 weights, {model}",
            workload=compose(f"stage{stage} {_OVER_FP32[dtype]} deepspeed-adam", model=MODELS[model]),
        )
        yield scenario
        if stage == 2 and (dtype, model) == ("bf16", "llama"):
            yield from on_ranks(scenario, 1, 4)

    for stage, model in product((1, 2, 3), MODELS):
        yield Scenario(
            id=f"autocast/stage{stage}-bf16-masters-{model}",
            description=f"Stage {stage}, bf16 autocast with bf16 master weights and moments, {model}",
            workload=compose(f"stage{stage}", model=MODELS[model], precision=_BF16_MASTERS, optimizer=HIGH_RATE_ADAM),
        )
    for stage, model in product((2, 3), MODELS):
        yield Scenario(
            id=f"autocast/stage{stage}-fp16-masters-{model}",
            description=f"Stage {stage}, fp16 autocast with fp16 master weights, optimizer on the CPU, {model}",
            workload=compose(
                f"stage{stage} cpu-optimizer deepspeed-adam", model=MODELS[model], precision=_FP16_MASTERS
            ),
        )
