"""The memory and traffic that ZeRO should take, and the bounds that stage 3 must keep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Metrics
from dsparity.schemas.training import BYTES, Training

#: How many times each collective moves its buffer, in the ZeRO paper's reckoning.
_PASSES = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "reduce": 1, "broadcast": 1}
#: With nothing prefetched or kept, stage 3 may gather this share of a model of many layers.
GATHERED = 0.5
_KEEPING = ("prefetch_bucket_size", "param_persistence_threshold", "max_live_parameters", "max_reuse_distance")


def ratios(
    training: Training, metrics: Metrics, parts: Sequence[tuple[float, int]], activations: float = 0
) -> dict[str, float]:
    """`parts` are a rank's elements of the model, each with the number of ranks that ZeRO divides them among.

    `activations` are the elements that the model itself moves in a step, in the same reckoning.
    """
    found = {}
    if metrics.state_bytes:
        found["state_bytes_per_parameter"] = metrics.state_bytes / training.model.parameters
    if metrics.state_bytes and not algorithm_of(training.optimizer).replays:  # whose state is of unknown size
        state = sum(elements * _state_per_parameter(training, sharers) for elements, sharers in parts)
        found["state_over_law"] = metrics.state_bytes / state
    # From stage 2 on gradients cannot wait for the last micro-batch, and at stage 3 neither can weights.
    passes = (2, 2, training.accumulation + 1, 3 * training.accumulation)[training.stage]
    if activations or any(sharers > 1 for _, sharers in parts):
        moved = sum(_PASSES.get(flow.operation, 0) * flow.elements for flow in metrics.traffic)
        found["traffic_over_law"] = moved / (activations + passes * sum(elements for elements, _ in parts))
    return found


def broken_at_stage_3(training: Training, metrics: Metrics, section: dict[str, Any], groups: int) -> Iterator[Fault]:
    """`groups` is how many groups of ranks a bucket may have gradients for."""
    share, keeps = metrics.gathered_share or 0, any(section[f"stage3_{key}"] for key in _KEEPING)
    if share > GATHERED and not keeps and training.model.kind == "blocks":
        message = f"{share:.0%} of the parameters are gathered at once, with nothing prefetched or kept"
        message += f" (allowed {GATHERED:.0%})"
        yield Fault(kind="memory", symptom="gathered", message=message, excess=share / GATHERED)
    for flow in metrics.traffic:
        # Any two buckets in a row hold more than one could, and each backward pass may end on one that is not full.
        most = groups * (2 * flow.elements // int(section["reduce_bucket_size"]) + 2 * training.accumulation)
        if flow.operation == "reduce_scatter" and flow.calls > most:
            message = f"gradients take {flow.calls} reduce-scatters a step, where full buckets need at most {most}"
            yield Fault(kind="traffic", symptom="small-buckets", message=message, excess=flow.calls / most)


def _state_per_parameter(training: Training, ranks: int) -> float:
    """In mixed precision under Adam: 16, 4 + 12/N, 2 + 14/N and 16/N bytes for stages 0 to 3."""
    precision = training.precision
    working = BYTES[precision.weights]
    masters = BYTES[precision.masters] if precision.weights != "fp32" else 0
    algorithm = algorithm_of(training.optimizer)
    parts = (masters + (len(algorithm.moments) + algorithm.unread_state) * BYTES[precision.moments], working, working)
    return sum(parts[: training.stage]) / ranks + sum(parts[training.stage :])
