"""Parameter groups: biases take no weight decay, and the last block learns at half the rate."""

from __future__ import annotations

from dsparity.schemas.training import Optimizer
from dsparity.schemas.trait import loop_option
from dsparity.training.features.feature import Feature


class ParameterGroups(Feature):
    option = "groups"
    traits = (loop_option(option, "three parameter groups", tried_with=("stage2", "stage3"), any_model=False),)
    in_baseline = True

    def tensor_optimizer(self, spec: Optimizer, name: str) -> Optimizer:
        if name.endswith("bias"):
            return spec.replace(weight_decay=0.0)
        return spec.replace(lr=spec.lr / 2) if ".5." in name else spec
