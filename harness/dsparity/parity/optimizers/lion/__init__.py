"""Lion, which steps by the sign of a blend of the gradient and its running mean."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsparity.parity.optimizers.algorithm import Algorithm, State, built_by_deepspeed, from_first_moment
from dsparity.schemas.trait import OFFLOADED

if TYPE_CHECKING:
    import torch
    from torch import Tensor


class Lion(Algorithm):
    config_type = "Lion"
    offloaded_class = "DeepSpeedCPULion"
    traits = (
        built_by_deepspeed(
            "lion", "DeepSpeed's Lion", {"rule": "lion"}, excluded="it needs a native build", tried_with=(OFFLOADED,)
        ),
    )

    @property
    def arguments(self) -> dict[str, Any]:
        return {"lr": self.spec.lr, "betas": self.spec.betas, "weight_decay": self.spec.weight_decay}

    @property
    def moments(self) -> tuple[str, ...]:
        return ("exp_avg",)

    def build(self, parameters: Any, foreach: bool | None = None) -> torch.optim.Optimizer:
        from dsparity.parity.optimizers.lion import in_torch

        return in_torch.Lion(parameters, **self.arguments)

    def applied_gradient(self, before: State, after: State) -> tuple[Tensor, float]:
        return from_first_moment(before, after, self.spec.betas[1], 1 - self.spec.betas[1])

    def undecided(self, before: State, gradient: Tensor, roundoff: float) -> Tensor:
        """Those that take the sign of almost nothing."""
        doubt = 4 * roundoff * (before.first.abs() + gradient.abs()) / (1 - self.spec.betas[1])
        return gradient.lerp(before.first, self.spec.betas[0]).abs() <= doubt
