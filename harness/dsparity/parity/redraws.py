"""More samples of what rounding costs, for when the yardstick's one sample may have been lucky.

An error that lies in few directions, such as a scalar's or the part along the reference, does not average out.
Nor does the jump in a gradient when rounding flips a ReLU.
"""

import functools
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

COUNT = 16
#: How many are made of a model whose gradients jump, since some jumps are rare.
COUNT_IF_JUMPY = 64
#: A redraw over this many times the median one is an outlier.
OUTLIER = 3.0
#: A tensor of more elements than this averages its own rounding errors, so an outlier in it is a jump.
FEW = 16

#: Given a redraw's number, gives each tensor's reference and yardstick from weights nudged by that seed.
Redraw = Callable[[int], Mapping[str, tuple[Tensor, Tensor]]]


def nudged(weights: Mapping[str, Tensor], roundoff: float, seed: int, device: torch.device) -> dict[str, Tensor]:
    """Moved by about one unit in the last place, which leaves the problem as it was and makes every rounding anew."""
    random = torch.Generator(device).manual_seed(seed)

    def nudge(weight: Tensor) -> Tensor:
        noise = torch.randn(weight.shape, generator=random, device=device).double()
        return (weight.to(device).double() * (1 + 2 * roundoff * noise)).to(weight.dtype)

    return {name: nudge(weight) for name, weight in weights.items()}


@dataclass(frozen=True)
class Spread:
    """How far the redrawn yardsticks lie from their references."""

    #: The largest distance, with outliers cut back.
    usual: float
    largest: float

    @classmethod
    def of(cls, distances: list[float]) -> "Spread":
        largest = max(distances, default=0.0)
        return cls(min(largest, OUTLIER * statistics.median(distances or [0.0])), largest)


@dataclass(frozen=True)
class _Draw:
    distances: dict[str, float]
    #: The tensors of more than `FEW` elements.
    large: list[str]
    drift: float


class Redraws:
    """The redraws of one comparison. They are made when first asked for, and only their distances are kept."""

    def __init__(self, redraw: Redraw | None) -> None:
        self._redraw = redraw

    def distance(self, name: str) -> Spread:
        return _spread(self._draws, name)

    def drift(self) -> Spread:
        """How far the yardstick's projection on the reference is from 1, pooled over tensors."""
        return Spread.of([draw.drift for draw in self._draws])

    @functools.cached_property
    def _draws(self) -> list[_Draw]:
        if self._redraw is None:
            return []
        draws = [_measure(self._redraw(seed)) for seed in range(COUNT)]
        spreads = (_spread(draws, name) for name in {name for draw in draws for name in draw.large})
        if any(0 < spread.usual < spread.largest for spread in spreads):
            draws += [_measure(self._redraw(seed)) for seed in range(COUNT, COUNT_IF_JUMPY)]
        return draws


def _spread(draws: list[_Draw], name: str) -> Spread:
    return Spread.of([draw.distances.get(name, 0.0) for draw in draws])


def _measure(pairs: Mapping[str, tuple[Tensor, Tensor]]) -> _Draw:
    distances, along, squares = {}, 0.0, 0.0
    for name, (reference, yardstick) in pairs.items():
        error = yardstick.double() - reference
        if not torch.isfinite(error).all():  # an overflow says nothing of rounding
            return _Draw({}, [], 0.0)
        distances[name] = error.norm().item()
        along += (error * reference).sum().item()
        squares += reference.square().sum().item()
    large = [name for name, (reference, _) in pairs.items() if reference.numel() > FEW]
    return _Draw(distances, large, abs(along) / squares if squares else 0.0)
