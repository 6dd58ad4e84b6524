"""One AdamW step of one tensor, by torch's own optimizer, in a chosen precision."""

import torch
from torch import Tensor

from dsparity.records.training import Optimizer


def step(
    spec: Optimizer, count: int, weight: Tensor, gradient: Tensor, first: Tensor, second: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The weight and second moment after the `count`-th step."""
    parameter = weight.to(dtype, copy=True).requires_grad_()
    parameter.grad = gradient.to(dtype)
    optimizer = build(spec, [parameter], foreach=False)
    state = optimizer.state[parameter]
    state.update(
        step=torch.tensor(count - 1.0), exp_avg=first.to(dtype, copy=True), exp_avg_sq=second.to(dtype, copy=True)
    )
    optimizer.step()
    return parameter.detach(), state["exp_avg_sq"]


def build(spec: Optimizer, parameters: list[Tensor], foreach: bool | None = None) -> torch.optim.AdamW:
    return torch.optim.AdamW(
        parameters, lr=spec.lr, betas=spec.betas, eps=spec.eps, weight_decay=spec.weight_decay, foreach=foreach
    )
