"""A model that the script has loaded in bf16, under a config that says nothing of bf16."""

from typing import Any

from dsparity.schemas.trait import ZERO, awkward_option
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature

_PARTNERS = ("clipping", "resume", "groups", "frozen", "tied", "checkpointing", "deepspeed-adam", "odd-sizes")


class OwnCast(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        for parameter in arguments["model"].parameters():  # as `from_pretrained` does, which leaves the buffers
            parameter.data = parameter.data.bfloat16()


FEATURES = (
    Feature(
        awkward_option(
            "own-cast",
            "weights that the script has cast, with `bf16.enabled` off",
            *("stage1 bf16", "stage2 bf16 cpu-optimizer resume", "stage3 bf16 accumulation clipping"),
            needs=f"bf16 {ZERO}",
            only_with=_PARTNERS,
        ),
        hooks=OwnCast,
        config={"bf16.enabled": False},
    ),
)
