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
from dsparity.records.scenario import Scenario, Training
from dsparity.runner import reproduce
from dsparity.runner.blame import Stopped
from dsparity.runner.evidence import Evidence
from dsparity.runner.jobs import Jobs, deadline
from dsparity.runner.station import Rig
from dsparity.subject import features
from dsparity.workloads.config import deepspeed_config


def measure(scenario: Scenario, rig: Rig, notify: Notify = lambda _: None, cluster: Cluster | None = None) -> Record:
    started, clock = datetime.now(UTC), time.monotonic()
    station, workload = rig.station, scenario.workload
    evidence, placement = Evidence(), station.place(scenario.ranks)
    try:
        with station.parent.folder() as folder:
            jobs = Jobs(scenario, rig, folder, notify, cluster)
            placement = jobs.placement
            jobs.require(workload)
            evidence.collect(scenario, jobs)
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
