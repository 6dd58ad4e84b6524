"""The optimizers in plain PyTorch: one step of one tensor, and the gradient that a step must have been given."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsparity.parity import schedules
from dsparity.records.training import Optimizer, Training


@dataclass(frozen=True)
class State:
    """One tensor's master weight and moments. A moment that the rule lacks, or has not made yet, is zero."""

    weight: Tensor
    first: Tensor
    second: Tensor


class Lion(torch.optim.Optimizer):
    """Steps by the sign of a blend of the gradient and its running mean."""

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


def build(spec: Optimizer, parameters: Any, foreach: bool | None = None) -> torch.optim.Optimizer:
    if spec.rule == "lion":
        return Lion(parameters, **spec.arguments)
    kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}[spec.rule]
    return kind(parameters, **spec.arguments, foreach=foreach)


def groups(training: Training, named: Iterable[tuple[str, Tensor]]) -> list[Any]:
    """What an optimizer is built from: the trained parameters, in groups if the training has any."""
    members: dict[Optimizer, list[Tensor]] = {}
    for name, parameter in named:
        if parameter.requires_grad:
            members.setdefault(schedules.of_tensor(training, name), []).append(parameter)
    if "groups" not in training.habits:
        return members[training.optimizer]
    return [{"params": group, "lr": spec.lr, "weight_decay": spec.weight_decay} for spec, group in members.items()]


def step(spec: Optimizer, count: int, state: State, gradient: Tensor, dtype: torch.dtype) -> State:
    """The state after the `count`-th step, computed in `dtype`."""
    parameter = state.weight.to(dtype, copy=True).requires_grad_()
    parameter.grad = gradient.to(dtype)
    first, second = state.first.to(dtype, copy=True), state.second.to(dtype, copy=True)
    optimizer = build(spec, [parameter], foreach=False)
    optimizer.state[parameter].update(zip(spec.moments, (first, second), strict=False), step=torch.tensor(count - 1.0))
    optimizer.step()
    return State(parameter.detach(), first, second)


def applied_gradient(spec: Optimizer, before: State, after: State) -> tuple[Tensor, float]:
    """The gradient that the optimizer was really given, and by how much one roundoff in `after` would move it."""
    if not spec.moments:
        found, gain = (before.weight - after.weight) / spec.lr, after.weight.norm().item() / spec.lr
    else:
        beta = spec.betas[spec.rule == "lion"]
        share = 1.0 if spec.rule == "sgd" else 1 - beta
        found, gain = (after.first - beta * before.first) / share, after.first.norm().item() / share
    return found - spec.weight_decay * before.weight if spec.rule in ("adam", "sgd") else found, gain


def undecided(spec: Optimizer, before: State, gradient: Tensor, roundoff: float) -> Tensor:
    """The elements whose step rounding may reverse: under Lion, those that take the sign of almost nothing."""
    if spec.rule != "lion":
        return torch.zeros_like(gradient, dtype=torch.bool)
    doubt = 4 * roundoff * (before.first.abs() + gradient.abs()) / (1 - spec.betas[1])
    return gradient.lerp(before.first, spec.betas[0]).abs() <= doubt
