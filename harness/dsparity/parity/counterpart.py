"""The difference from the counterpart: two free-running trainings, recorded but never judged."""

import math
from pathlib import Path

import torch
from torch import Tensor

from dsparity.parity.snapshot import Snapshot

#: Of a larger tensor, this many evenly spaced elements are compared. The small models are compared whole.
_SAMPLE = 2**16


class Trajectory:
    """A run's losses, gradients and master weights at every step."""

    def __init__(self, beta: float) -> None:
        self._beta = beta
        self._first: dict[str, Tensor] = {}
        self._values: dict[str, list[Tensor]] = {"loss": [], "gradient": [], "weights": []}

    def add(self, snapshot: Snapshot) -> None:
        first = {name: _sample(moment) for name, moment in snapshot.first.items()}
        masters = {name: _sample(master) for name, master in snapshot.masters.items()}
        gradients = [
            (first[name] - self._beta * self._first.get(name, 0.0)) / (1 - self._beta)
            if self._moved(name, first)
            else torch.full_like(master, math.nan)
            for name, master in masters.items()
        ]
        self._first = first
        self._values["loss"].append(
            torch.stack([loss.double().mean() for view in snapshot.ranks for loss in view.losses])
        )
        self._values["gradient"].append(torch.cat(gradients))
        self._values["weights"].append(torch.cat(list(masters.values())))

    def save(self, path: Path) -> None:
        torch.save(self._values, path)

    def max_diffs(self, path: Path) -> dict[str, float]:
        """By quantity, over the steps for which both runs have finite values."""
        diffs = {}
        for quantity, others in torch.load(path).items():
            pairs = zip(self._values[quantity], others, strict=False)
            gaps = [(own - other).abs().max().item() for own, other in pairs if own.shape == other.shape]
            if finite := [gap for gap in gaps if math.isfinite(gap)]:
                diffs[quantity] = max(finite)
        return diffs

    def furthest_loss(self, path: Path) -> float | None:
        """The other run's loss where this one's differs from it most."""
        pairs = zip(self._values["loss"], torch.load(path)["loss"], strict=False)
        losses = [pair for own, other in pairs for pair in zip(own.tolist(), other.tolist(), strict=False)]
        return max(
            ((gap, other) for own, other in losses if math.isfinite(gap := abs(own - other))), default=(0, None)
        )[1]

    def _moved(self, name: str, first: dict[str, Tensor]) -> bool:
        """False for a step skipped for overflow, which has no gradient."""
        return name in first and not (name in self._first and torch.equal(first[name], self._first[name]))


def _sample(tensor: Tensor) -> Tensor:
    return tensor.flatten()[:: max(1, math.ceil(tensor.numel() / _SAMPLE))].double()
