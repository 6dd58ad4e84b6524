"""The base classes of the benchmarks: each measure is one field of a scenario's record."""

import abc
import contextlib
import math
import shutil
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv_runner.benchmarks import _base

from dsparity.asv_plugin.orders import CommitOrder, settings_from_environment, suite_from_environment
from dsparity.processes.process import die_with_parent
from dsparity.runner import profiling
from dsparity.runner.blame import Stopped
from dsparity.runner.launcher import open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.record import Record
from dsparity.selection import catalogue, select
from dsparity.storage.results import RecordFolder
from dsparity.versions import specs

Benchmark = Callable[[Any, str, str], Any]


def scenario_ids(family: str) -> list[list[str]]:
    """A family's one parameter axis. An empty one keeps the family out of asv's list."""
    order = CommitOrder.current
    listed = order.listed if order else {scenario.id for scenario in select(suite_from_environment())}
    return [[name for name, scenario in catalogue().items() if scenario.family == family and name in listed]]


def track(name: str, unit: str, read: Callable[[Record], Any]) -> Benchmark:
    """A benchmark whose value is `read(record)`. None becomes NaN, which asv shows as not measured."""

    def benchmark(_self: Any, _cache: str, scenario_id: str) -> Any:
        record = _record(scenario_id, name)
        value = read(record) if record else None
        # One infinite value makes `asv publish` allocate without end.
        return value if isinstance(value, dict) or (value is not None and math.isfinite(value)) else math.nan

    benchmark.__name__ = f"track_{name}"
    benchmark.unit = unit  # type: ignore[attr-defined]
    return benchmark


def metric(name: str, unit: str) -> Benchmark:
    return track(name, unit, lambda record: getattr(record.metrics, name))


def _step_samples(record: Record) -> dict[str, Any] | None:
    """In this form asv keeps the median with its spread. Its graphs cannot mark a reused time, so they have none."""
    samples = [seconds for launch in record.metrics.step_samples for seconds in launch]
    return {"samples": samples, "number": 1} if samples and not record.carried_from else None


class Family(abc.ABC):
    """The measures that every scenario has. A subclass sets `params = scenario_ids(family)`."""

    params: list[list[str]]
    param_names = ("scenario",)
    # Left to itself asv hashes the source, and drops the history when a comment changes.
    version = "1"
    # Jobs keep their own deadlines.
    timeout = 24 * 3600.0

    def __init_subclass__(cls) -> None:
        # asv passes over abstract classes, which is right for the bases and for a family with nothing listed.
        listed = any(getattr(cls, "params", ()))
        cls._unlisted = None if listed else abc.abstractmethod(lambda _: None)  # type: ignore[attr-defined]

    def setup_cache(self) -> str:
        """Gives each commit a fresh working directory. The work cannot go here, since this ignores `--bench`."""
        return ""

    track_score = track("score", "score", lambda record: record.score)
    track_max_diff = metric("max_diff", "difference")
    track_step_seconds = track("step_seconds", "seconds", _step_samples)
    track_traffic_bytes = metric("traffic_bytes", "bytes")
    track_traffic_calls = metric("traffic_calls", "calls")
    track_gpu_bytes = metric("gpu_bytes", "bytes")
    track_host_bytes = metric("host_bytes", "bytes")
    track_tensor_bytes = metric("tensor_bytes", "bytes")


class Trainings(Family):
    track_step_ratio = track(
        "step_ratio", "times plain PyTorch", lambda record: None if record.carried_from else record.metrics.step_ratio
    )
    track_step_work = metric("step_work", "nominal microseconds")
    track_python_calls = metric("python_calls", "calls")
    track_traffic_over_law = metric("traffic_over_law", "times the expected")
    track_state_over_law = metric("state_over_law", "times the expected")
    track_state_bytes_per_parameter = metric("state_bytes_per_parameter", "bytes")
    track_gathered_share = metric("gathered_share", "share")
    track_growth_bytes = metric("growth_bytes", "bytes")


class CompiledTrainings(Trainings):
    track_compile_seconds = metric("compile_seconds", "seconds")
    track_recompiles = metric("recompiles", "graphs")


def extra(name: str, unit: str) -> Benchmark:
    """A benchmark of one of the figures that only some families have."""
    return track(name, unit, lambda record: record.metrics.extra.get(name))


def _record(scenario_id: str, measure_name: str) -> Record | None:
    order = CommitOrder.current
    if order and scenario_id not in order.selected:
        return order.stored(scenario_id)  # so that asv stores again what it had
    record = order.stored(scenario_id) if order and order.resume else _of_this_round(scenario_id, measure_name, order)
    if record and record.status == "error":
        raise HarnessError(f"{scenario_id}: {record.reason}")
    return record


def _of_this_round(scenario_id: str, measure_name: str, order: CommitOrder | None) -> Record:
    """The first benchmark to ask measures the scenario, and the others read that record."""
    fresh = RecordFolder(folder=Path.cwd())
    served = fresh.path(scenario_id).with_suffix(".served")
    measures = served.read_text().split() if served.exists() else []
    record = fresh.get(scenario_id)
    if record is None or measure_name in measures:  # a further round must not reuse samples
        record, measures = _measured(scenario_id, order), []
        fresh.put(record)
    served.write_text(" ".join([*measures, measure_name]))
    return record


def _measured(scenario_id: str, order: CommitOrder | None) -> Record:
    scenario = catalogue()[scenario_id]
    if order is None:
        die_with_parent(signal.SIGKILL)
        with (
            open_launcher(settings_from_environment()) as launcher,
            open_target(launcher, specs.resolve(None, None)) as target,
        ):
            return measure(scenario, target)
    record = order.record_folder.keep(order.measure(scenario))
    if record.status in ("fail", "unjudged"):
        print(f"{record.status}: {record.reason}\nrepeat: {record.reproduce['native']}")  # asv shows this under -e
    return record


def _profile(benchmark: Any, filename: str | None = None) -> None:
    """Stands in for asv's method, whose profile would show this process waiting for the ranks. It gives rank 0's."""
    order = CommitOrder.current
    if filename is None or order is None:
        return
    with order.target.launcher.parent.folder() as folder, contextlib.suppress(Stopped):  # its record says why
        profiling.keep_traces(catalogue()[benchmark._current_params[0]], order.target, folder)
        shutil.copyfile(next(folder.glob("*-rank0.prof")), filename)


if CommitOrder.current:
    _base.Benchmark.do_profile = _profile
