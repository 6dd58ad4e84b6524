"""SGD, whose momentum is the first beta."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsparity.parity.optimizers.algorithm import Algorithm, State, built_by_deepspeed, from_first_moment

if TYPE_CHECKING:
    import torch
    from torch import Tensor


class Sgd(Algorithm):
    config_type = "SGD"
    offloaded_class = None
    normalises = False
    traits = (built_by_deepspeed("sgd", "SGD with momentum", {"rule": "sgd", "lr": 0.05}),)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"lr": self.spec.lr, "momentum": self.spec.betas[0], "weight_decay": self.spec.weight_decay}

    @property
    def moments(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.spec.betas[0] else ()

    def build(self, parameters: Any, foreach: bool | None = None) -> torch.optim.Optimizer:
        import torch

        return torch.optim.SGD(parameters, **self.arguments, foreach=foreach)

    def applied_gradient(self, before: State, after: State) -> tuple[Tensor, float]:
        spec = self.spec
        if self.moments:
            found, gain = from_first_moment(before, after, spec.betas[0], 1.0)
        else:
            found, gain = (before.weight - after.weight) / spec.lr, after.weight.norm().item() / spec.lr
        return found - spec.weight_decay * before.weight, gain
