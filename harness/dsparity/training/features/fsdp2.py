"""PyTorch's answer to stage 3: a peer to set costs against, and a control of the rule. `loops/fsdp2.py` runs it."""

from __future__ import annotations

from collections.abc import Iterator

from dsparity.schemas.errors import UsageError
from dsparity.schemas.training import Training
from dsparity.schemas.trait import Trait
from dsparity.training.features.feature import Feature, Rule

_PARTNERS = ("clipping", "odd-sizes", "tied", "frozen", "reused", "buffers", "checkpointing", "groups", "warmup")


class Fsdp2(Feature):
    can_leap = False  # it has no engine
    traits = (
        Trait(
            "fsdp2",
            "under FSDP2 in place of DeepSpeed",
            {"loop": "fsdp2"},
            "sequence",
            "stage3 fp32|bf16 no-offload",
            only_with=_PARTNERS,
            tried_with=("stage3 accumulation", "stage3 clipping"),
        ),
    )

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        if training.stage != 3 or training.precision.compute == "fp16" or training.optimizer.source != "torch":
            raise UsageError("FSDP2 stands for stage 3, in fp32 or bf16, with torch's optimizer")

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.loop == "fsdp2"

    def waives(self) -> Iterator[Rule]:
        yield Rule.PARAMETERS_RELEASED  # whose bounds go by DeepSpeed's buckets
