"""Scenario to record. The command line and asv both come through `measure`."""

import importlib.metadata
import time
from datetime import UTC, datetime

from dsparity.catalogue import known_defects
from dsparity.ranks.cluster import Cluster
from dsparity.ranks.parent import Notify
from dsparity.records.errors import HarnessError
from dsparity.records.measurement import Metrics
from dsparity.records.provenance import Provenance
from dsparity.records.record import Record
from dsparity.records.scenario import Scenario
from dsparity.records.training import Training
from dsparity.runner import metrics, reproduce
from dsparity.runner.blame import Stopped
from dsparity.runner.evidence import Evidence
from dsparity.runner.jobs import Jobs, deadline
from dsparity.runner.station import Rig
from dsparity.subject import features
from dsparity.workloads.config import deepspeed_config


def measure(
    scenario: Scenario,
    rig: Rig,
    notify: Notify = lambda _: None,
    cluster: Cluster | None = None,
    *,
    timed: bool = True,
    saver: Rig | None = None,
) -> Record:
    """Without `timed` the record has its verdict, traffic and memory, but no step time and no counterpart.

    `saver` is the DeepSpeed that trains the first half of a training that resumes, where that is another one.
    """
    started, clock = datetime.now(UTC), time.monotonic()
    station, workload = rig.station, scenario.workload
    evidence, placement = Evidence(), station.place(scenario.ranks)
    try:
        with station.parent.folder() as folder:
            jobs = Jobs(scenario, rig, folder, notify, cluster, saver)
            placement = jobs.placement
            jobs.require(workload)
            evidence.collect(scenario, jobs, timed)
    except Stopped as stop:
        evidence.stopped = stop
    except (HarnessError, OSError) as error:
        evidence.stopped = Stopped("error", str(error))

    provenance = Provenance(
        dsparity=importlib.metadata.version("dsparity"),
        deepspeed=rig.tree.revision,
        hardware=station.hardware,
        stack=station.stack,
        placement=placement,
        seed=station.settings.seed,
        timeout=deadline(scenario, station.settings),
        accommodations=features.accommodations(workload, placement.device),
    )
    status, reason = evidence.verdict()
    if status == "pass" and scenario.caveat:
        status, reason = "unjudged", scenario.caveat
    record = Record(
        id=scenario.id,
        description=scenario.description,
        status=status,
        reason=reason,
        metrics=Metrics(**evidence.metrics),
        faults=evidence.faults,
        margins=evidence.margins,
        proofs=evidence.proofs,
        notes=tuple(evidence.notes),
        detail=evidence.stopped.detail if evidence.stopped else None,
        settled=evidence.stopped.settled if evidence.stopped else True,
        reproduce=reproduce.commands(scenario.id, provenance, station.settings.timeout),
        workload=workload.model_dump(mode="json"),
        config=deepspeed_config(workload, placement.ranks) if isinstance(workload, Training) else None,
        fingerprint=scenario.fingerprint,
        provenance=provenance,
        started=started,
        seconds=time.monotonic() - clock,
    )
    return known_defects.apply(record)


def time_launch(scenario: Scenario, rig: Rig, notify: Notify = lambda _: None) -> tuple[float, ...]:
    """The step times of one more launch. Raises `Stopped` if it fails."""
    with rig.station.parent.folder() as folder:
        readings = Jobs(scenario, rig, folder, notify, None).run(scenario.workload, "time")
    return metrics.of_timing([readings])["step_samples"][0]
