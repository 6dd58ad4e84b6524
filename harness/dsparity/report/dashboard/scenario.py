"""One scenario's row in the grid, and the data of its own page."""

import statistics
from collections.abc import Callable
from typing import Any

from dsparity.report.dashboard import choices, defects
from dsparity.schemas.record import Record

_FIGURES = (
    "max_diff", "step_seconds", "plain_step_seconds", "step_ratio", "compile_seconds", "python_calls", "traffic_bytes",
    "traffic_calls", "traffic_over_law", "all_to_all_over_law", "gpu_bytes", "host_bytes", "tensor_bytes",
    "state_bytes", "state_bytes_per_parameter", "state_over_law", "gathered_share", "growth_bytes", "step_work",
    "device_seconds", "recompiles", "lines_run",
)  # fmt: skip
#: A reused result has no time of its own.
_CLOCKED = {"step_seconds", "plain_step_seconds", "step_ratio", "compile_seconds", "device_seconds"}
#: These seldom differ from one commit to the next, so each distinct value is stored once.
_SHARED = {"reason", "faults", "margins", "proofs", "unproven", "notes", "explanation", "detail", "workload", "config"}


def heading(newest: Record) -> dict[str, Any]:
    """The part of its row that no commit changes."""
    return {
        "id": newest.id,
        "description": newest.description,
        "emulated": newest.is_emulated,
        **traits(newest),
        "uses": choices.used_by(newest),
        "watches": defects.watched_by(newest),
    }


def traits(record: Record) -> dict[str, str | None]:
    """What the filters choose by. A probe has no stage or precision."""
    stage, precision = record.workload.get("stage"), record.workload.get("precision")
    compute = precision.get("autocast") or precision.get("weights") if isinstance(precision, dict) else None
    return {
        "family": record.id.partition("/")[0],
        "stage": None if stage is None else str(stage),
        "precision": None if compute is None else str(compute),
    }


def point(record: Record, share: Callable[[Any], int]) -> dict[str, Any]:
    """Each field under its `shared` is an index into the page's `shared`, which `share` gives."""
    metrics, provenance = record.metrics, record.provenance
    shared = record.model_dump(mode="json", include=_SHARED) | {
        "traffic": [flow.model_dump() for flow in metrics.traffic],
        "placement": provenance.placement.model_dump(),
        "judging": [record.evidence.rule, record.definition],
        "needs": record.explanation and record.explanation.sentence,
        "accommodations": provenance.accommodations,
    }
    origin = record.carried_from
    shown = (name for name in _FIGURES if not (origin and name in _CLOCKED))
    return {
        "status": record.status,
        "figures": {name: value for name in shown if (value := getattr(metrics, name)) is not None},
        "extra": metrics.extra | {f"work_{name}": count for name, count in metrics.work.items()},
        "spread": None if origin else _spread(metrics.step_samples),
        "carried": origin and (origin.commit or origin.version),
        "reproduce": record.reproduce,
        "measured": record.started.date().isoformat(),
        "shared": {name: share(value) for name, value in shared.items()},
    }


def _spread(launches: tuple[tuple[float, ...], ...]) -> tuple[float, float] | None:
    """The quartiles of all steps, widened to hold every launch's median: launches differ more than steps do."""
    samples = [seconds for launch in launches for seconds in launch]
    if len(samples) < 2:
        return None
    lower, _, upper = statistics.quantiles(samples, n=4, method="inclusive")
    medians = [statistics.median(launch) for launch in launches if launch]
    return min(lower, *medians), max(upper, *medians)
