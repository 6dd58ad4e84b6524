"""Says how a tensor that broke its bound is wrong."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Diagnosis:
    """The fields of a fault, and the words that follow the tensor's name in its message."""

    symptom: str
    words: str
    factor: float | None = None
    rank: int | None = None


#: Given a tensor's value and the distance allowed, says how it is wrong, if it can tell.
Explain = Callable[[Tensor, float], Diagnosis | None]


def diagnose(actual: Tensor, reference: Tensor, bound: float, explain: Explain | None) -> Diagnosis:
    reference = reference.detach().double()
    actual = actual.detach().to(reference)
    size, error = reference.norm().item(), (actual - reference).norm().item()
    if size == 0:
        return Diagnosis("not-zero", f"should be zero, but has norm {error:.3g}")
    how = _pattern(actual, reference, bound) or (explain and explain(actual, bound)) or Diagnosis("wrong", "is wrong")
    return replace(how, words=f"{how.words} (relative error {error / size:.2g}, allowed {bound / size:.2g})")


def factor(value: float) -> str:
    """With enough digits to tell it from 1."""
    digits = 2 - math.floor(math.log10(abs(value - 1))) if 0 < abs(value - 1) < 1 else 3
    return f"{value:.{min(digits + 1, 12)}g}"


def blame_replica(actual: Tensor, shares: Sequence[Tensor], bound: float, noun: str) -> Diagnosis | None:
    """Whether a gradient is the sum of the replicas' shares with one share left out or scaled."""
    error = actual - sum(shares)
    for index, share in enumerate(shares if len(shares) > 1 else ()):
        weight = ((error * share).sum() / share.square().sum()).item()
        if (error + share).norm() <= bound:
            return Diagnosis("share-lost", f"lacks the contribution of {noun} {index}", rank=index)
        if (error - weight * share).norm() <= bound:
            words = f"has the contribution of {noun} {index} scaled by {factor(1 + weight)}"
            return Diagnosis("share-scaled", words, 1 + weight, index)
    return None


def blame_reduction(own: Sequence[Tensor], reference: Tensor, bound: float) -> Diagnosis | None:
    """Whether the gradients that the ranks applied differ, and would be right, but for a factor, if they were added."""
    total = torch.stack(list(own)).sum(0)
    scale = ((total * reference).sum() / reference.square().sum()).item()
    if (own[0] - own[-1]).norm() > bound >= (total - scale * reference).norm() / (len(own) * abs(scale) or 1):
        return Diagnosis("unreduced", f"is each rank's own: their sum is {scale:.3g} times the gradient", scale)
    return None


def _pattern(actual: Tensor, reference: Tensor, bound: float) -> Diagnosis | None:
    if actual.norm() <= min(bound, 1e-3 * reference.norm().item()):
        return Diagnosis("zeros", "is missing: it is all zeros")
    scale = ((actual * reference).sum() / reference.square().sum()).item()
    if actual.numel() > 1 and (actual - scale * reference).norm() <= bound * abs(scale):
        return Diagnosis("scaled", f"is scaled by {factor(scale)}", scale)
    absent = (actual.abs() <= 1e-3 * reference.abs()) & (reference != 0)
    if absent.any() and ((actual - reference) * ~absent).norm() <= bound:
        return Diagnosis("partly-missing", f"is missing in {absent.sum().item():,} of its {absent.numel():,} elements")
    return None
