"""Runs a scenario's jobs in order, and weighs what they show."""

from typing import Any

from dsparity.records.measurement import Metrics
from dsparity.records.scenario import Scenario, Workload
from dsparity.records.training import Training
from dsparity.records.verdict import Claim, Fault, Judgement, Margin, Status
from dsparity.runner import laws, metrics, wire_proofs
from dsparity.runner.blame import Stopped
from dsparity.runner.jobs import Jobs
from dsparity.runner.launch import Phase

#: Launches differ by more than the steps of one launch do, so time is sampled over several.
TIMING_LAUNCHES = 3

#: A counterpart's figures that a scenario's own are given as a ratio to.
_COMPARED = ("step_seconds", "traffic_bytes", "gpu_bytes", "tensor_bytes")


class Evidence:
    """A job that fails ends the collection, and leaves the findings of the earlier ones standing."""

    def __init__(self) -> None:
        self.metrics: dict[str, Any] = {}
        self.notes: list[str] = []
        self.stopped: Stopped | None = None
        self._judgements: list[Judgement] = []
        self._claims: list[Claim] = []
        self._broken: list[Fault] = []
        self._lossy: str | None = None

    def collect(self, scenario: Scenario, jobs: Jobs, timed: bool) -> None:
        workload, plain, counterpart = scenario.workload, [], {}
        if timed and isinstance(workload, Training):
            # Plain PyTorch goes first: if it cannot run the workload, nothing that follows is DeepSpeed's fault.
            plain = jobs.plain(workload.plain(), *(() if scenario.counterpart else ("trace",)))
        if timed and scenario.counterpart:
            counterpart = self._run_counterpart(scenario.counterpart, jobs)

        readings = jobs.judge()
        self._lossy = workload.lossy if isinstance(workload, Training) else None
        self._judgements = [reading.judgement for reading in readings if reading.judgement]
        self._claims = [claim for reading in readings for claim in reading.claims]
        self.metrics |= metrics.of_judging(readings)

        self.metrics |= (
            _costs(workload, jobs) if timed else metrics.of_metering(jobs.run(workload, "meter"), jobs.placement)
        )
        if isinstance(workload, Training):
            ranks = jobs.placement.ranks
            self._claims += wire_proofs.claims(workload, self.metrics["traffic"], ranks, readings[-1].reached)
            self.metrics |= laws.ratios(workload, Metrics(**self.metrics), ranks)
            self._broken = list(laws.broken_bounds(workload, Metrics(**self.metrics), ranks))
        if plain:
            seconds = metrics.of_timing(plain)["step_seconds"]
            self.metrics |= {"plain_step_seconds": seconds, "step_ratio": self.metrics["step_seconds"] / seconds}
        for name in _COMPARED:
            if counterpart.get(name) and self.metrics[name]:
                self.metrics["extra"][f"{name}_over_counterpart"] = self.metrics[name] / counterpart[name]

    @property
    def faults(self) -> tuple[Fault, ...]:
        numeric = [fault for judgement in self._judgements for fault in judgement.faults]
        numeric = [fault for fault in numeric if fault.kind != "numbers" or not self._lossy]
        unproven = [
            claim.fault() for claim in {claim.statement: claim for claim in self._claims if not claim.holds}.values()
        ]
        # A run that met NaN has no state left to prove anything by. Otherwise a fallback explains wrong numbers.
        found = numeric + unproven if any(fault.kind == "nan" for fault in numeric) else unproven + numeric
        return (*found, *self._broken, *([self.stopped.fault] if self.stopped and self.stopped.fault else []))

    @property
    def proofs(self) -> tuple[str, ...]:
        """The statements that hold on every rank."""
        broken = {claim.statement for claim in self._claims if not claim.holds}
        return tuple(dict.fromkeys(claim.statement for claim in self._claims if claim.statement not in broken))

    @property
    def margins(self) -> dict[str, Margin]:
        """For each quantity, that of the rank that came closest to its bound."""
        found = [item for judgement in self._judgements for item in judgement.margins.items()]
        return dict(sorted(found, key=lambda item: item[1].error / item[1].bound if item[1].bound else item[1].error))

    def verdict(self) -> tuple[Status, str]:
        if self.stopped and self.stopped.status == "error":
            return "error", self.stopped.reason
        if self.faults:
            return "fail", self.faults[0].message
        if self.stopped:
            return self.stopped.status, self.stopped.reason
        if unjudged := self._lossy or next(
            (judgement.unjudged for judgement in self._judgements if judgement.unjudged), None
        ):
            return "unjudged", unjudged
        return "pass", "within every bound"

    def _run_counterpart(self, counterpart: Training, jobs: Jobs) -> dict[str, Any]:
        """Its costs, where it is a rival way to do the same thing. Its failure is not the scenario's."""
        try:
            jobs.require(counterpart)
            if counterpart.sequence:
                return _costs(counterpart, jobs, "trace")
            jobs.run(counterpart, "trace")
        except Stopped as stop:
            if stop.status == "error":
                raise
            self.notes.append(f"the counterpart did not run: {stop.reason}")
        return {}


def _costs(workload: Workload, jobs: Jobs, *first: Phase) -> dict[str, Any]:
    """Time, traffic and memory. A launch that compiles is so dear that its time is sampled once."""
    launches = [jobs.run(workload, *first, "time") for _ in range(0 if workload.compiles else TIMING_LAUNCHES - 1)]
    if jobs.placement.backend == "nccl":  # whose log is on or off for a whole process
        launches.append(jobs.run(workload, *first, "time"))
        metered = jobs.run(workload, "meter")
    else:
        metered = jobs.run(workload, *first, "time", "meter")
        launches.append(metered)
    return metrics.of_metering(metered, jobs.placement) | metrics.of_timing(launches)
