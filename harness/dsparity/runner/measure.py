"""Scenario to record. The command line and asv both come through `measure`."""

import importlib.metadata
import time
from datetime import UTC, datetime
from typing import Any

from dsparity.catalogue import known_defects
from dsparity.ranks.job import Failure
from dsparity.ranks.parent import Notify
from dsparity.records.errors import HarnessError, Unequipped, Unsupported
from dsparity.records.measurement import Metrics
from dsparity.records.provenance import Provenance
from dsparity.records.record import Record
from dsparity.records.scenario import Scenario, Training
from dsparity.records.verdict import Claim, Fault, Judgement, Status
from dsparity.runner import metrics, reproduce, wire_proofs
from dsparity.runner.blame import Stopped, blame
from dsparity.runner.jobs import Jobs
from dsparity.runner.station import Rig
from dsparity.subject import features
from dsparity.workloads.config import deepspeed_config

#: Launches differ by more than the steps of one launch do, so time is sampled over several.
TIMING_LAUNCHES = 3


def measure(scenario: Scenario, rig: Rig, notify: Notify = lambda _: None) -> Record:
    started, clock = datetime.now(UTC), time.monotonic()
    station, workload = rig.station, scenario.workload
    placement = station.place(scenario.ranks)
    evidence, stopped = _Evidence(), None
    try:
        _require(scenario, rig)
        with station.parent.folder() as folder:
            evidence.collect(scenario, Jobs(scenario, rig, folder, notify))
    except Stopped as stop:
        stopped = stop
    except (Unsupported, Unequipped) as lack:
        stopped = Stopped("skip", str(lack), settled=isinstance(lack, Unsupported))
    except (HarnessError, OSError) as error:
        stopped = Stopped("error", str(error))

    provenance = Provenance(
        dsparity=importlib.metadata.version("dsparity"),
        deepspeed=rig.tree.revision,
        hardware=station.hardware,
        stack=station.stack,
        placement=placement,
        seed=station.settings.seed,
        accommodations=features.accommodations(placement.device),
    )
    faults = evidence.faults(stopped)
    status, reason = evidence.verdict(faults, stopped)
    record = Record(
        id=scenario.id,
        description=scenario.description,
        status=status,
        reason=reason,
        metrics=Metrics(**evidence.metrics),
        faults=faults,
        margins={
            quantity: margin for found in reversed(evidence.judgements) for quantity, margin in found.margins.items()
        },
        proofs=tuple(dict.fromkeys(claim.statement for claim in evidence.claims if claim.holds)),
        detail=stopped.detail if stopped else None,
        settled=stopped.settled if stopped else True,
        reproduce=reproduce.commands(scenario.id, provenance, station.settings.timeout),
        workload=workload.model_dump(mode="json"),
        config=deepspeed_config(workload) if isinstance(workload, Training) else None,
        fingerprint=scenario.fingerprint,
        provenance=provenance,
        started=started,
        seconds=time.monotonic() - clock,
    )
    return known_defects.apply(record)


def _require(scenario: Scenario, rig: Rig) -> None:
    placement, workload = rig.station.place(scenario.ranks), scenario.workload
    if scenario.cuda_only and placement.device != "cuda":
        raise Unsupported("needs a CUDA GPU")
    if isinstance(rig.parent, Failure):
        raise blame(rig.parent, rig.tree)
    if isinstance(workload, Training):
        if placement.ranks % workload.sequence_ranks:
            raise Unsupported(f"needs a number of ranks that {workload.sequence_ranks} divides")
        features.require_for(workload, rig.tree, placement.device)


class _Evidence:
    """What a scenario's jobs have shown so far. A job that fails leaves the earlier ones' findings standing."""

    def __init__(self) -> None:
        self.metrics: dict[str, Any] = {}
        self.judgements: list[Judgement] = []
        self.claims: list[Claim] = []

    def collect(self, scenario: Scenario, jobs: Jobs) -> None:
        workload = scenario.workload
        plain = workload.plain() if isinstance(workload, Training) else None
        # Plain PyTorch goes first: if it cannot run the workload, nothing that follows is DeepSpeed's fault.
        plain_launches = [jobs.run(plain, "trace", "time")] if plain else []

        readings = jobs.judge()
        self.judgements = [reading.judgement for reading in readings if reading.judgement]
        self.claims = [claim for reading in readings for claim in reading.claims]
        self.metrics |= metrics.of_judging(readings)

        self.metrics |= metrics.of_metering(jobs.run(workload, "meter"), jobs.placement)
        if isinstance(workload, Training):
            self.claims += wire_proofs.claims(workload, self.metrics["traffic"], jobs.placement.ranks)

        launches = []
        for index in range(TIMING_LAUNCHES):
            launches.append(jobs.run(workload, "time"))
            if plain and index == TIMING_LAUNCHES - 1:
                plain_launches.append(jobs.run(plain, "time"))
        self.metrics |= metrics.of_timing(launches)
        if plain:
            seconds = metrics.of_timing(plain_launches)["step_seconds"]
            self.metrics |= {"plain_step_seconds": seconds, "step_ratio": self.metrics["step_seconds"] / seconds}

    def faults(self, stopped: Stopped | None) -> tuple[Fault, ...]:
        numeric = [fault for judgement in self.judgements for fault in judgement.faults]
        unproven = [
            claim.fault() for claim in {claim.statement: claim for claim in self.claims if not claim.holds}.values()
        ]
        # A run that met NaN has no state left to prove anything by. Otherwise a fallback explains wrong numbers.
        found = numeric + unproven if any(fault.kind == "nan" for fault in numeric) else unproven + numeric
        return (*found, *([stopped.fault] if stopped and stopped.fault else []))

    def verdict(self, faults: tuple[Fault, ...], stopped: Stopped | None) -> tuple[Status, str]:
        if stopped and stopped.status == "error":
            return "error", stopped.reason
        if faults:
            return "fail", faults[0].message
        if stopped:
            return stopped.status, stopped.reason
        if unjudged := next((judgement.unjudged for judgement in self.judgements if judgement.unjudged), None):
            return "unjudged", unjudged
        return "pass", "within every bound"
