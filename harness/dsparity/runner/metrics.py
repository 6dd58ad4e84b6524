"""From the ranks' readings to a scenario's metrics."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dsparity.rank.launch import Reading
from dsparity.schemas.provenance import Placement


def of_judging(readings: Sequence[Reading]) -> dict[str, Any]:
    diffs = _largest_by_key(reading.judgement.max_diffs for reading in readings if reading.judgement)
    for quantity in ("second moment", "gradient read", "gradient norm", "buffer", "scores"):
        diffs.pop(quantity, None)
    if "update" in diffs:  # both sides start a step from the same weights
        diffs["weights"] = diffs.pop("update")
    counterpart = readings[0].counterpart_diffs
    return {
        "max_diff": _largest(diffs.values()),
        "max_diffs": diffs,
        "counterpart_max_diff": _largest(counterpart.values()),
        "counterpart_max_diffs": counterpart,
        "counterpart_loss": readings[0].counterpart_loss,
    }


def of_costs(launches: Sequence[Sequence[Reading]], placement: Placement) -> dict[str, Any]:
    """Time from the launches that were timed, and traffic and memory from the last, if it was metered."""
    timed = [readings for readings in launches if readings[0].step_seconds]
    metered = of_metering(launches[-1], placement) if launches[-1][0].memory else {}
    return metered | (of_timing(timed) if timed else {})


def of_timing(launches: Sequence[Sequence[Reading]]) -> dict[str, Any]:
    """Each step counts at its slowest rank."""
    samples = tuple(tuple(map(max, zip(*(rank.step_seconds for rank in ranks), strict=True))) for ranks in launches)
    readings = [reading for ranks in launches for reading in ranks]
    return {
        "step_seconds": statistics.median(seconds for launch in samples for seconds in launch),
        "step_samples": samples,
        "compile_seconds": _largest(reading.compile_seconds for reading in readings),
        "recompiles": _largest(reading.recompiles for reading in readings),
        "extra": _largest_by_key(reading.figures for reading in readings),
    }


def of_metering(readings: Sequence[Reading], placement: Placement) -> dict[str, Any]:
    """The busiest rank's traffic, and the largest rank's memory."""
    ranks = [reading.traffic or () for reading in readings]
    busiest = max(ranks, key=lambda flows: (sum(flow.wire_bytes for flow in flows), sum(flow.calls for flow in flows)))
    peaks = [reading.memory for reading in readings if reading.memory]
    unread = [peak for peak in peaks if peak.gpu_bytes is None]
    efforts = [reading.effort for reading in readings if reading.effort]
    figures = [*efforts, *(reading.footprint for reading in readings if reading.footprint)]
    return {
        "traffic": busiest,
        "traffic_bytes": sum(flow.wire_bytes for flow in busiest),
        "traffic_calls": sum(flow.calls for flow in busiest),
        "traffic_source": "nccl-log" if placement.backend == "nccl" else "dispatcher",
        # One unread rank might have been the largest.
        "gpu_bytes": None if unread else _largest(peak.gpu_bytes for peak in peaks),
        "gpu_note": (unread or peaks)[0].gpu_note,
        "host_bytes": _largest(peak.host_bytes for peak in peaks),
        "tensor_bytes": _largest(peak.tensor_bytes for peak in peaks),
        "reserved_bytes": _largest(peak.reserved_bytes for peak in peaks),
        "work": _largest_by_key(effort.work for effort in efforts),
    } | _largest_by_key(one.model_dump(exclude_none=True, exclude={"work"}) for one in figures)


def _largest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _largest_by_key(mappings: Iterable[Mapping[str, float]]) -> dict[str, float]:
    largest: dict[str, float] = {}
    for mapping in mappings:
        for key, value in mapping.items():
            largest[key] = max(largest.get(key, value), value)
    return largest
