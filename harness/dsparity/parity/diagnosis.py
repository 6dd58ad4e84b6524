"""Says how a tensor that broke its bound is wrong."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from dsparity.parity.rule import Explain, Triple


def describe(name: str, triple: "Triple", bound: float, explain: "Explain | None") -> str:
    assert triple.actual is not None
    reference = triple.reference.detach().double()
    actual = triple.actual.detach().to(reference)
    size, error = reference.norm().item(), (actual - reference).norm().item()
    if size == 0:
        return f"should be zero, but has norm {error:.3g}"
    how = _pattern(actual, reference, bound) or (explain and explain(name, actual, bound)) or "is wrong"
    return f"{how} (relative error {error / size:.2g}, allowed {bound / size:.2g})"


def factor(value: float) -> str:
    """With enough digits to tell it from 1."""
    digits = 2 - math.floor(math.log10(abs(value - 1))) if 0 < abs(value - 1) < 1 else 3
    return f"{value:.{min(digits + 1, 12)}g}"


def blame_replica(actual: Tensor, shares: Sequence[Tensor], bound: float, noun: str) -> str | None:
    """Whether a gradient is the sum of the replicas' shares with one share left out or scaled."""
    error = actual - sum(shares)
    for index, share in enumerate(shares if len(shares) > 1 else ()):
        weight = ((error * share).sum() / share.square().sum()).item()
        if (error + share).norm() <= bound:
            return f"lacks the contribution of {noun} {index}"
        if (error - weight * share).norm() <= bound:
            return f"has the contribution of {noun} {index} scaled by {factor(1 + weight)}"
    return None


def _pattern(actual: Tensor, reference: Tensor, bound: float) -> str | None:
    if actual.norm() <= min(bound, 1e-3 * reference.norm().item()):
        return "is missing: it is all zeros"
    scale = ((actual * reference).sum() / reference.square().sum()).item()
    if actual.numel() > 1 and (actual - scale * reference).norm() <= bound * abs(scale):
        return f"is scaled by {factor(scale)}"
    absent = (actual.abs() <= 1e-3 * reference.abs()) & (reference != 0)
    if absent.any() and ((actual - reference) * ~absent).norm() <= bound:
        return f"is missing in {absent.sum().item():,} of its {absent.numel():,} elements"
    return None
