"""ZeRO's stages against DistributedDataParallel."""

from collections.abc import Iterator
from itertools import product

from dsparity.catalogue.parts import GENTLE_ADAM, LLAMA_1B, LLAMA_100M, MODELS, TORCH_ADAM
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Training
from dsparity.training.features.precision import PRECISIONS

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
        name, about = f"zero/stage{stage}-{precision}-{model}", f"Stage {stage}, {precision}, {model}"
        base = Training(model=MODELS[model], stage=stage, precision=PRECISIONS[precision])
        yield Scenario(id=name, description=f"{about}, DeepSpeed's Adam", workload=base)
        if model == "mlp" or precision == "bf16":
            yield Scenario(
                id=f"{name}-torch-adam",
                description=f"{about}, torch's AdamW passed in",
                workload=base.replace(optimizer=TORCH_ADAM),
            )
        if stage == 3 and precision != "fp16" and (model == "mlp" or precision == "bf16"):
            yield Scenario(
                id=f"{name}-torch-adam-fsdp2",
                description=f"FSDP2 in place of stage 3, {precision}, {model}",
                workload=base.replace(optimizer=TORCH_ADAM, loop="fsdp2"),
            )
        if stage == 3:
            yield Scenario(
                id=f"{name}-init", description=f"{about}, built under zero.Init", workload=base.replace(zero_init=True)
            )
        if (stage, precision, model) in ((1, "fp16", "mlp"), (2, "fp32", "mlp"), (3, "bf16", "llama")):
            yield Scenario(id=f"{name}-1rank", description=f"{about}, on 1 rank", workload=base, ranks=1)
            yield Scenario(id=f"{name}-4ranks", description=f"{about}, on 4 ranks", workload=base, ranks=4)

    for size, spec, stages in (("100m", LLAMA_100M, (2, 3)), ("1b", LLAMA_1B, (1, 2, 3))):
        for stage in stages:
            large = Scenario(
                id=f"zero/stage{stage}-bf16-llama{size}",
                description=f"Stage {stage}, bf16, a Llama of about {size.upper()} parameters",
                workload=Training(model=spec, stage=stage, precision=PRECISIONS["bf16"], optimizer=GENTLE_ADAM),
                cuda_only=True,
                large=True,
            )
            yield large
        passed_in = large.workload.replace(optimizer=GENTLE_ADAM.replace(source="torch"))
        for suffix, about, loop in (("", "Stage 3", "deepspeed"), ("-fsdp2", "FSDP2 in place of stage 3", "fsdp2")):
            yield large.replace(
                id=f"{large.id}-torch-adam{suffix}",
                description=f"{about}, bf16, a Llama of about {size.upper()} parameters, torch's AdamW passed in",
                workload=passed_in.replace(loop=loop),
            )
