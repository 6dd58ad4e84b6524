"""What ZeRO and Ulysses predict, and the bounds on memory and traffic that a run must keep."""

from collections.abc import Iterator
from typing import Any

from dsparity.records.measurement import Metrics
from dsparity.records.models import Llama
from dsparity.records.training import Training
from dsparity.records.verdict import Fault
from dsparity.workloads.config import deepspeed_config

_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2}
#: How many times each collective moves its buffer, in the ZeRO paper's reckoning.
_PASSES = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "reduce": 1, "broadcast": 1}
#: Live tensors may grow by this share of the weights' bytes in a step, which leaves room for a list of losses.
LEAK = 0.01
#: With nothing prefetched or kept, stage 3 may gather this share of a model of many layers.
GATHERED = 0.5
_KEEPING = ("prefetch_bucket_size", "param_persistence_threshold", "max_live_parameters", "max_reuse_distance")


def ratios(training: Training, metrics: Metrics, ranks: int) -> dict[str, Any]:
    """Measured over predicted, as fields of `Metrics`."""
    found: dict[str, Any] = {}
    if metrics.state_bytes and not training.pipeline:
        found["state_bytes_per_parameter"] = metrics.state_bytes / training.model.parameters
        found["state_over_law"] = found["state_bytes_per_parameter"] / _state_per_parameter(training, ranks)
    if ranks > 1 and not training.pipeline:
        moved = sum(_PASSES.get(flow.operation, 0) * flow.elements for flow in metrics.traffic)
        # From stage 2 on gradients cannot wait for the last micro-batch, and at stage 3 neither can weights.
        passes = (2, 2, training.accumulation + 1, 3 * training.accumulation)[training.stage]
        found["traffic_over_law"] = moved / (passes * training.model.parameters)
    if training.sequence and isinstance(model := training.model, Llama):
        exchanged = sum(flow.elements for flow in metrics.traffic if flow.operation == "all_to_all")
        # Each layer exchanges a slice's query, key, value and output, and then their gradients.
        width = 2 * model.hidden * (1 + model.kv_heads / model.heads)
        tokens = training.accumulation * model.batch * model.length / training.sequence.size
        found["all_to_all_over_law"] = exchanged / (2 * model.layers * tokens * width)
    return found


def broken_bounds(training: Training, metrics: Metrics, ranks: int) -> Iterator[Fault]:
    zero = deepspeed_config(training, ranks)["zero_optimization"]
    allowed = LEAK * training.model.parameters * _BYTES[training.precision.weights]
    if (growth := metrics.growth_bytes or 0) > allowed:
        message = f"leak: live tensors grow by {growth:,} bytes a step (allowed {allowed:,.0f})"
        yield Fault(kind="memory", message=message, excess=growth / allowed)
    if training.stage < 3 or training.runs_zero_passes:
        return
    share, keeps = metrics.gathered_share or 0, any(zero[f"stage3_{key}"] for key in _KEEPING)
    if share > GATHERED and not keeps and training.model.kind == "blocks":
        message = f"{share:.0%} of the parameters are gathered at once, with nothing prefetched or kept"
        yield Fault(kind="memory", message=f"{message} (allowed {GATHERED:.0%})", excess=share / GATHERED)
    for flow in metrics.traffic:
        # Any two buckets in a row hold more than one could, and each backward pass may end on one that is not full.
        most = 2 * flow.elements // int(zero["reduce_bucket_size"]) + 2 * training.accumulation
        if flow.operation == "reduce_scatter" and flow.calls > most:
            message = f"gradients take {flow.calls} reduce-scatters a step, where full buckets need at most {most}"
            yield Fault(kind="traffic", message=message, excess=flow.calls / most)


def _state_per_parameter(training: Training, ranks: int) -> float:
    """In mixed precision under Adam: 16, 4 + 12/N, 2 + 14/N and 16/N bytes for stages 0 to 3."""
    precision = training.precision
    working = _BYTES[precision.weights]
    masters = _BYTES[precision.masters] if precision.weights != "fp32" else 0
    parts = (masters + len(training.optimizer.moments) * _BYTES[precision.moments], working, working)
    return sum(parts[: training.stage]) / ranks + sum(parts[training.stage :])
