"""Muon in plain PyTorch, from Keller Jordan's definition (2024)."""

from typing import Any, cast

import torch
from torch import Tensor

from dsparity.parity.optimizers.algorithm import Shadow
from dsparity.schemas.training import Optimizer

#: Five rounds of this odd polynomial take every singular value that is not tiny to near 1.
_LINEAR, _CUBIC, _QUINTIC, _ROUNDS = 3.4445, -4.7750, 2.0315, 5
#: A direction whose singular value is under this share of the largest is not judged.
_FAINT = 1 / 32


def orthogonal(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Of each matrix in the last two dimensions, by Newton-Schulz iteration in `dtype`."""
    rows, columns = matrix.shape[-2:]
    wide = matrix.mT if rows > columns else matrix
    wide = (wide / (torch.linalg.matrix_norm(wide, keepdim=True) + 1e-7)).to(dtype)
    for _ in range(_ROUNDS):
        gram = wide @ wide.mT
        wide = _LINEAR * wide + (_CUBIC * gram + _QUINTIC * gram @ gram) @ wide
    return (wide.mT if rows > columns else wide).to(matrix.dtype) * max(rows / columns, 1) ** 0.5


class Momentum(Shadow):
    def __init__(self, rounding: torch.dtype | None) -> None:
        """The definition iterates in bf16, whatever the training's precision."""
        self._kept, self._iterated = rounding or torch.float64, torch.bfloat16 if rounding else torch.float64
        self._mean: Tensor | None = None

    def update(self, spec: Optimizer, weight: Tensor, gradient: Tensor, seen: Tensor) -> Tensor:
        if not weight.numel():
            return weight
        beta, gradient = cast(float, spec.params.get("momentum", 0.95)), gradient.to(weight)
        before = torch.zeros_like(gradient) if self._mean is None else self._mean
        self._mean = self._rounded(gradient.lerp(before, beta))
        ahead = self._rounded(gradient.lerp(self._mean, beta))  # Nesterov's
        ahead = ahead.flatten(1) if ahead.dim() == 4 else ahead  # a convolution's kernel counts as one matrix
        self._ahead = ahead.unflatten(-2, (cast(int, spec.params.get("stacked", 1)), -1))
        return -spec.lr * (orthogonal(self._ahead, self._iterated).reshape(weight.shape) + spec.weight_decay * weight)

    def firm(self, update: Tensor) -> Tensor:
        """The iteration blows rounding up wherever the momentum has next to nothing, as a router's always has."""
        if not update.numel():
            return update
        matrices = update.reshape(self._ahead.shape)
        tall = matrices.shape[-2] > matrices.shape[-1]
        basis, values, _ = torch.linalg.svd(self._ahead.mT if tall else self._ahead, full_matrices=False)
        basis = basis * (values >= _FAINT * values[..., :1]).unsqueeze(-2)
        return (matrices @ basis @ basis.mT if tall else basis @ basis.mT @ matrices).reshape(update.shape)

    def _rounded(self, tensor: Tensor) -> Tensor:
        """Scaled first, as fp16 gradients are."""
        scale = tensor.abs().max().clamp(min=1e-30).log2().ceil().exp2()
        return (tensor / scale).to(self._kept).to(tensor) * scale


class MuonAndAdamW(torch.optim.AdamW):
    """For plain PyTorch's run. It steps by Muon the parameters that are marked `use_muon`."""

    def __init__(self, parameters: Any, spec: Optimizer) -> None:
        super().__init__(parameters, spec.lr, spec.betas, spec.eps, spec.weight_decay)
        self._spec = spec
        everything = (one for group in self.param_groups for one in group["params"])
        self._momenta = {one: Momentum(torch.float32) for one in everything if getattr(one, "use_muon", False)}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            spec = self._spec.replace(lr=group["lr"], weight_decay=group["weight_decay"])
            for weight in (one for one in group["params"] if one in self._momenta and one.grad is not None):
                weight.add_(self._momenta[weight].update(spec, weight, weight.grad, weight))
                weight.grad = None
        super().step()
