"""More samples of what rounding costs, for when the yardstick's one sample may have been lucky.

An error that lies in few directions, such as a scalar's or the part along the reference, does not average out.
"""

import functools
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

#: Of two samples of one normal error, the first is over 3 times the second in 1 case of 5. It is over 3 times the
#: largest of this many in about 1 of 30,000.
COUNT = 16

#: Given a redraw's number, gives each tensor's reference and yardstick from weights nudged by that seed.
Redraw = Callable[[int], Mapping[str, tuple[Tensor, Tensor]]]


def nudged(weights: Mapping[str, Tensor], roundoff: float, seed: int) -> dict[str, Tensor]:
    """Moved by about one unit in the last place, which leaves the problem as it was and makes every rounding anew."""
    random = torch.Generator().manual_seed(seed)
    return {
        name: (weight.double() * (1 + 2 * roundoff * torch.randn(weight.shape, generator=random).double())).to(weight)
        for name, weight in weights.items()
    }


class Redraws:
    """The redraws of one comparison. Each is made when it is first asked for, and only its distances are kept."""

    def __init__(self, redraw: Redraw | None) -> None:
        self._measured = functools.cache(lambda seed: _measure(redraw(seed)) if redraw else ({}, 0.0))

    def distances(self, name: str) -> Iterator[float]:
        return (self._measured(seed)[0].get(name, 0.0) for seed in range(COUNT))

    def drifts(self) -> Iterator[float]:
        """How far the yardstick's projection on the reference is from 1, pooled over tensors."""
        return (self._measured(seed)[1] for seed in range(COUNT))


def _measure(pairs: Mapping[str, tuple[Tensor, Tensor]]) -> tuple[dict[str, float], float]:
    distances, along, squares = {}, 0.0, 0.0
    for name, (reference, yardstick) in pairs.items():
        error = yardstick.double() - reference
        if not torch.isfinite(error).all():  # an overflow says nothing of rounding
            return {}, 0.0
        distances[name] = error.norm().item()
        along += (error * reference).sum().item()
        squares += reference.square().sum().item()
    return distances, abs(along) / squares if squares else 0.0
