"""Whether the parts of a training fit together."""

from collections.abc import Iterator, Sequence

from dsparity.schemas.models import Llama
from dsparity.schemas.training import Training
from dsparity.training.features.loop import frameworks
from dsparity.training.features.optimization import groups
from dsparity.training.features.parallelism import pipeline, resharding
from dsparity.training.features.spec import Feature


def objections(training: Training, features: Sequence[Feature]) -> Iterator[str]:
    """Each reason why it cannot be run."""
    stage, precision = training.stage, training.precision
    if stage == 0:
        yield from (f"{one.trait.name} needs ZeRO stage 1, 2 or 3" for one in features if one.needs_zero and one.trait)
        if precision.accumulation not in (None, precision.weights):
            yield "accumulating in another dtype than the weights' needs ZeRO stage 1, 2 or 3"
        if training.resume not in (None, "checkpoint"):
            yield "a universal checkpoint needs ZeRO stage 1, 2 or 3"
    if stage != 3:
        only_there = {
            "zero.Init": training.zero_init,
            "NVMe offload": training.swaps,
            "parameter offload": training.offload_parameters,
        }
        yield from (f"{name} needs ZeRO stage 3, not stage {stage}" for name, on in only_there.items() if on)
    if stage == 0 and training.offload_optimizer:
        yield "optimizer offload needs ZeRO stage 1, 2 or 3"
    if training.has("own-cast") and training.zero_init:
        yield "own-cast cannot go with zero.Init, which takes the weights' dtype from the config"
    if training.has("superoffload") and not training.offload_optimizer:
        yield "SuperOffload needs optimizer offload"
    if resharding.is_resharded(training) and not resharding.suits(training.model):
        yield "AutoTP and AutoEP need the built-in Llama or a `transformers` architecture"
    if training.sequence and not isinstance(training.model, Llama):
        yield "sequence parallelism needs the built-in Llama"
    if training.pipeline:
        yield from (f"{one.name} cannot act inside a pipeline's `train_batch`" for one in pipeline.skipped(features))
    for option in ("scheduler-object", "optimizer-function"):
        if training.has(option) and training.optimizer.source != "torch":
            yield f"{option} needs an optimizer that the script passes in"
    if training.has("lazy-parameters") and (
        training.optimizer.source == "torch" or sum(one in groups.FEATURES for one in features) > 1
    ):
        yield "lazy-parameters needs an optimizer from the config, and all trainable parameters in one group"
    if training.loop == "fsdp2" and (stage != 3 or precision.compute == "fp16" or training.optimizer.source != "torch"):
        yield "FSDP2 stands for stage 3, in fp32 or bf16, with torch's optimizer"
    if training.loop in frameworks.LOOPS:
        others = {*training.loop_options, training.resume or "checkpoint"} - {*frameworks.OPTIONS, "checkpoint"}
        if others or training.mesh.sizes or training.compiles:
            yield f"dsparity runs {min(others, default='a compiled or divided model')} only in the engine's own loop"
    elif training.has("short-accumulation"):
        yield "short-accumulation needs the Trainer or Accelerate"
