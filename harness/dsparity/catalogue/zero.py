"""ZeRO's stages against DistributedDataParallel."""

import re
from collections.abc import Iterator
from itertools import product

from dsparity.catalogue.parts import LLAMA_1B, LLAMA_100M, LOW_RATE_ADAM, MODELS, TORCH_ADAM
from dsparity.catalogue.traits import compose
from dsparity.catalogue.variants import on_ranks, variant
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Optimizer
from dsparity.training.features.precision.dtypes import PRECISIONS

#: The plainest training of each stage and precision. They enter no rare line, but a fault in one hits the most users.
PLAIN = re.compile(r"zero/stage\d-\w+-mlp")
QUICK = {
    "zero/stage0-fp32-mlp",
    "zero/stage1-fp16-mlp",
    "zero/stage2-fp32-mlp",
    "zero/stage2-bf16-llama",
    "zero/stage3-bf16-llama",
    "zero/stage3-fp32-mlp-torch-adam",
    "zero/stage2-bf16-llama100m",
    "zero/stage3-bf16-llama100m",
}


def scenarios() -> Iterator[Scenario]:
    for stage, precision, model in product(range(4), PRECISIONS, MODELS):
        training = compose(f"stage{stage} {precision} deepspeed-adam", model=MODELS[model])
        base = Scenario(
            id=f"zero/stage{stage}-{precision}-{model}",
            description=f"Stage {stage}, {precision}, {model}",
            workload=training,
        )
        yield base.replace(description=f"{base.description}, DeepSpeed's Adam")
        if model == "mlp" or precision == "bf16":
            yield from _with_torchs_adam(base, beside_fsdp2=stage == 3 and precision != "fp16")
        if stage == 3:
            yield variant(base, "init", "built under zero.Init", zero_init=True)
        if (stage, precision, model) in ((1, "fp16", "mlp"), (2, "fp32", "mlp"), (3, "bf16", "llama")):
            yield from on_ranks(base, 1, 4)

    for size, spec, stages in (("100m", LLAMA_100M, (2, 3)), ("1b", LLAMA_1B, (1, 2, 3))):
        for stage in stages:
            large = Scenario(
                id=f"zero/stage{stage}-bf16-llama{size}",
                description=f"Stage {stage}, bf16, a Llama of about {size.upper()} parameters",
                workload=compose(f"stage{stage} bf16", model=spec, optimizer=LOW_RATE_ADAM),
                cuda_only=True,
                large=True,
            )
            yield large
        yield from _with_torchs_adam(large, LOW_RATE_ADAM.replace(source="torch"), beside_fsdp2=True)


def _with_torchs_adam(base: Scenario, adam: Optimizer = TORCH_ADAM, *, beside_fsdp2: bool) -> Iterator[Scenario]:
    yield (passed_in := variant(base, "torch-adam", "torch's AdamW passed in", optimizer=adam))
    if beside_fsdp2:
        yield variant(passed_in, "fsdp2", "under FSDP2 in place of DeepSpeed", loop="fsdp2")
