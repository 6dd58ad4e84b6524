"""Lion in plain PyTorch, which has none of its own."""

from typing import Any

import torch


class Lion(torch.optim.Optimizer):
    def __init__(self, parameters: Any, lr: float, betas: tuple[float, float], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                mean = self.state[weight].setdefault("exp_avg", torch.zeros_like(weight))
                direction = weight.grad.lerp(mean, group["betas"][0]).sign()
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])
                mean.lerp_(weight.grad, 1 - group["betas"][1])
