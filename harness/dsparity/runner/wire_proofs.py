"""The part of the proof of the path that the traffic meter supplies."""

from collections.abc import Iterator, Sequence

from dsparity.records.measurement import Flow
from dsparity.records.training import Training
from dsparity.records.verdict import Claim

_REDUCTIONS = ("all_reduce", "reduce_scatter", "reduce")


def claims(training: Training, traffic: Sequence[Flow], ranks: int) -> Iterator[Claim]:
    if ranks == 1:
        return
    count = training.model.parameters
    seen = "; ".join(f"{flow.operation} of {flow.elements:,} {flow.dtype}" for flow in traffic) or "no collective"

    def elements(*operations: str, dtype: str | None = None) -> int:
        return sum(flow.elements for flow in traffic if flow.operation in operations and dtype in (None, flow.dtype))

    yield Claim.of("every gradient crosses the wire", elements(*_REDUCTIONS) >= count, seen)
    if training.stage >= 1:
        yield Claim.of(
            "the weights are gathered from their shards", elements("all_gather", "broadcast") >= count / ranks, seen
        )
    if training.sequence and training.model.kind == "llama":
        # Each layer exchanges its query, key, value and output, and then their gradients.
        wanted = 8 * training.model.layers * training.accumulation
        calls = sum(flow.calls for flow in traffic if flow.operation == "all_to_all")
        yield Claim.of("each attention has its all-to-alls", calls >= wanted, f"{calls} of {wanted}")
    if dtype := training.precision.autocast:
        # Linear layers hold most of each model. Embeddings and norms travel in their own dtype.
        yield Claim.of(f"gradients are reduced as {dtype}", elements(*_REDUCTIONS, dtype=dtype) >= count / 2, seen)
