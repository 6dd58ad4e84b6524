"""How a job's ranks are arranged, and how a tensor lies across them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

#: The ranks along these share a batch.
SHARING = ("pipeline", "sequence", "tensor")
#: Neighbouring ranks differ along the last. The ranks that divide the experts each have a batch of their own.
AXES = ("expert", *SHARING)


@dataclass(frozen=True)
class Mesh:
    """The data axis comes before all others, and is as long as the number of ranks leaves room for."""

    sizes: Mapping[str, int] = field(default_factory=dict)

    @property
    def replica_ranks(self) -> int:
        """How many share one batch."""
        return math.prod(map(self.size, SHARING))

    @property
    def model_ranks(self) -> int:
        """How many it takes to hold the model once. They must divide the job's."""
        return math.prod(self.sizes.values())

    def size(self, axis: str) -> int:
        return self.sizes.get(axis, 1)

    def replica(self, rank: int) -> int:
        """Its place along the data axis, which decides the batches that it sees."""
        return rank // self.replica_ranks

    def position(self, rank: int, axis: str) -> int:
        return rank // self._stride(axis) % self.size(axis)

    def peers(self, rank: int, axis: str) -> range:
        """The ranks that differ from this one along that axis alone, with itself."""
        stride = self._stride(axis)
        first = rank - self.position(rank, axis) * stride
        return range(first, first + self.size(axis) * stride, stride)

    def _stride(self, axis: str) -> int:
        return math.prod(map(self.size, AXES[AXES.index(axis) + 1 :]))


@dataclass(frozen=True)
class Layout:
    """An input or output that the ranks along an axis divide among them."""

    axis: str
    #: The dimension that is cut into equal slices. None where one of the ranks has it all, and the others nothing.
    dim: int | None = None
