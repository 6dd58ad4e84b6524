"""The part of the proof of the path that the traffic meter supplies."""

from collections.abc import Iterator, Sequence

from dsparity.records.measurement import Flow
from dsparity.records.training import Training
from dsparity.records.verdict import Claim

_REDUCTIONS = ("all_reduce", "reduce_scatter", "reduce")


def claims(training: Training, traffic: Sequence[Flow], ranks: int, count: int) -> Iterator[Claim]:
    """`count` is how many of the model's elements get a gradient."""
    if ranks == 1:
        return
    seen = "; ".join(f"{flow.operation} of {flow.elements:,} {flow.dtype}" for flow in traffic) or "no collective"

    def elements(*operations: str, dtype: str | None = None) -> int:
        return sum(flow.elements for flow in traffic if flow.operation in operations and dtype in (None, flow.dtype))

    if training.pipeline:
        yield Claim.of("activations and their gradients pass between the stages", elements("send") > 0, seen)
        return
    # Quantized gradients travel packed, by all-to-all.
    if not training.settings.get("zero_optimization.zero_quantized_gradients"):
        yield Claim.of("every gradient crosses the wire", elements(*_REDUCTIONS) >= count, seen)
    if training.stage >= 1:
        by_reduction = training.settings.get("zero_optimization.stage3_use_all_reduce_for_fetch_params")
        gathered = elements("all_gather", "broadcast", *(["all_reduce"] if by_reduction else []))
        yield Claim.of("the weights are gathered from their shards", gathered >= count / ranks, seen)
    if training.sequence and training.model.kind == "llama":
        # Each layer exchanges its query, key, value and output, and then their gradients.
        wanted = 8 * training.model.layers * training.accumulation
        calls = sum(flow.calls for flow in traffic if flow.operation == "all_to_all")
        yield Claim.of("each attention has its all-to-alls", calls >= wanted, f"{calls} of {wanted}")
    if dtype := training.precision.wire or training.precision.autocast:
        # Linear layers hold most of each model. Embeddings and norms travel in their own dtype.
        yield Claim.of(f"gradients are reduced as {dtype}", elements(*_REDUCTIONS, dtype=dtype) >= count / 2, seen)
