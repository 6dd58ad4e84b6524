"""Traffic: from a list of collectives to calls and bytes by operation and dtype."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from dsparity.schemas.measurement import Flow, Operation

#: By torch's names, to ours.
DTYPE_NAMES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}


@dataclass(frozen=True)
class Collective:
    operation: Operation
    dtype: str
    itemsize: int
    #: The whole buffer: an all-gather's output, a reduce-scatter's input, all that an all-to-all sends.
    elements: int
    ranks: int
    #: What an uneven all-to-all sends to the rank itself. An even one keeps one share in `ranks`.
    kept: int | None = None
    #: The stream that was current when it was issued, on a device that has streams.
    stream: int | None = None

    @property
    def wire_bytes(self) -> int:
        """Bytes that this rank sends, by the factors of nccl-tests."""
        size, n = self.elements * self.itemsize, self.ranks
        if n <= 1 or self.operation in ("recv", "barrier"):
            return 0
        if self.kept is not None:
            return size - self.kept * self.itemsize
        if self.operation == "all_reduce":
            return size * 2 * (n - 1) // n
        if self.operation in ("broadcast", "reduce", "send"):
            return size
        return size * (n - 1) // n


def flows(collectives: Iterable[Collective]) -> tuple[Flow, ...]:
    groups: dict[tuple[Operation, str], list[Collective]] = defaultdict(list)
    for collective in collectives:
        groups[collective.operation, collective.dtype].append(collective)
    return tuple(
        Flow(
            operation=operation,
            dtype=dtype,
            calls=len(group),
            elements=sum(call.elements for call in group),
            payload_bytes=sum(call.elements * call.itemsize for call in group),
            wire_bytes=sum(call.wire_bytes for call in group),
        )
        for (operation, dtype), group in sorted(groups.items())
    )
