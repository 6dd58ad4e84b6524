"""Scenario to record. The command line and asv both come through `measure`."""

import contextlib
import dataclasses
import importlib.metadata
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeGuard

from pydantic import JsonValue

from dsparity.meters.lines import collected
from dsparity.processes.cluster import Cluster
from dsparity.processes.job import Process
from dsparity.processes.parent import IMPORT, Notify, ParentDied
from dsparity.runner import controls, emulation, metrics, races, reproduce, scheduling
from dsparity.runner.blame import Stopped
from dsparity.runner.gathering import IN_FP32, Gathering
from dsparity.runner.jobs import Jobs
from dsparity.runner.launcher import Launcher, Target, emulating
from dsparity.runner.plan import Costs, Launches, plan
from dsparity.runner.requirements import require
from dsparity.schemas.errors import HarnessError, UsageError
from dsparity.schemas.fault import Fault
from dsparity.schemas.lines import UNSEEN, Lines, add
from dsparity.schemas.provenance import Provenance
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Device, Scenario, Workload
from dsparity.schemas.training import Training
from dsparity.schemas.user_models import UserModel
from dsparity.training import probes
from dsparity.training.features.registry import Features, deepspeed_config
from dsparity.training.loops.registry import LOOPS
from dsparity.verdicts import figures
from dsparity.verdicts.derivation import derived
from dsparity.versions import marks
from dsparity.versions.tree import Tree


@dataclasses.dataclass(frozen=True)
class _Asked:
    """The arguments of `measure` that every try of a scenario needs."""

    notify: Notify
    cluster: Cluster | None
    saver: Target | None
    costs: Costs = dataclasses.field(default_factory=Costs)
    lines: Lines | None = None
    early: Callable[[Record], None] | None = None


def measure(
    scenario: Scenario,
    target: Target,
    notify: Notify = lambda _: None,
    cluster: Cluster | None = None,
    *,
    timed: bool = True,
    metered: bool = True,
    counted: bool = True,
    saver: Target | None = None,
    lines: Lines | None = None,
    controlled: bool = True,
    early: Callable[[Record], None] | None = None,
) -> Record:
    """Without `timed` the record has its verdict, traffic and memory, but no step time and no counterpart.

    Without `counted` it has no count of a step's work, and without `metered` it has its verdict alone.
    `saver` is the DeepSpeed that trains the first half of a training that resumes, where that is another one.
    `lines` gains the lines of DeepSpeed that the judged runs ran. With `controlled`, a failure that another package may
    have caused is tried again without DeepSpeed, and a race in an order that makes it bite. `early` gets the record
    as soon as its numbers are judged, before its costs are measured.
    """
    asked = _Asked(notify, cluster, saver, Costs(timed, metered, counted), lines, early)
    run = _controlled if controlled else _persistently

    def emulated(asked: _Asked) -> Record:
        with (
            emulating(target) as own,
            emulating(saver) if saver else contextlib.nullcontext() as saving,
        ):
            return run(scenario, own, dataclasses.replace(asked, saver=saving))

    if not target.launcher.emulates_at_need or cluster:
        return run(scenario, target, asked)
    fitted = _fitted(scenario, target)[0]
    if fitted.gpu_branches:
        return emulated(asked)
    record = run(scenario, target, asked)
    if not (record.is_users and _has_config(fitted.workload) and record.status in ("pass", "unjudged")):
        return record
    notify("trying DeepSpeed's code for GPUs, on an emulated one")
    request = dataclasses.replace(reproduce.of_scenario(record.id), names_device=False)
    record = record.replace(reproduce=reproduce.commands(request, record.provenance, target.launcher.settings.timeout))
    return emulation.joined(record, emulated(dataclasses.replace(asked, costs=Costs(), early=None)))


def _controlled(scenario: Scenario, target: Target, asked: _Asked) -> Record:
    """With the further runs that tell what a failure does, and whose it is."""
    record = _persistently(scenario, target, asked)
    if record.status != "fail" or record.stopped_by == "version":
        return record
    fitted = scenario.fitted_to(target)
    if record.is_emulated and not asked.cluster and any(fault.kind == "race" for fault in record.faults):
        notes = (*record.evidence.notes, *races.consequences(fitted, target, record.faults))
        return derived(record.replace(evidence=record.evidence.replace(notes=notes)))

    def control(words: str, training: Training) -> Record:
        asked.notify(f"trying it {words}")
        # Under another id, so that no known defect claims it.
        tried = fitted.replace(id="control/trial", workload=training, counterpart=None, caveat=None)
        saver = asked.saver if training.resume else None
        found = _persistently(tried, target, _Asked(asked.notify, asked.cluster, saver))
        asked.notify("")
        return found

    return controls.with_culprit(record, fitted.workload, control) if isinstance(fitted.workload, Training) else record


def _persistently(scenario: Scenario, target: Target, asked: _Asked) -> Record:
    """Tried again where the machine may be why it failed."""
    notify = asked.notify

    def attempt(last: bool) -> Record:
        record = _measure(scenario, target, asked, last=last)
        ranks = scenario.ranks or figures.RANKS
        conditions = record.provenance.seed, record.provenance.placement.ranks
        if conditions == (figures.SEED, ranks) or not figures.are_needed(record):
            return record
        # A known defect's figures hold for one seed and number of ranks, so they are taken from a run with those.
        usual = scenario.replace(ranks=ranks), target.with_settings(seed=figures.SEED)
        again = _measure(*usual, dataclasses.replace(asked, costs=Costs(), early=None), last=last)
        return derived(record.replace(evidence=record.evidence.replace(departures=again.evidence.departures)))

    def once() -> Record:
        with contextlib.suppress(ParentDied):
            return attempt(last=asked.cluster is not None)
        if not scheduling.is_awaited():  # an interrupt has ended it
            raise KeyboardInterrupt
        notify("trying again, since the process that starts ranks died")
        return attempt(last=True)

    with scheduling.machine(alone=True) if scenario.large else contextlib.nullcontext():
        record, crowded = once(), scheduling.has_company()
    # Beside other jobs, a missed deadline or a want of memory may be their doing.
    doubtful = record.stopped_by == "error" or any(map(_is_late, record.faults))
    if not (crowded and doubtful and scheduling.is_awaited()):
        return record
    notify("trying again alone")
    with scheduling.machine(alone=True):
        first, record = record, once()
    notify("")
    if record.status == "error" and first.status == "fail" and not all(map(_is_late, first.faults)):
        return first
    if record.reason != first.reason:  # it may also have been a deadlock that comes and goes
        notes = (*record.evidence.notes, f"a first try, beside other jobs, ended in {first.reason}")
        return derived(record.replace(evidence=record.evidence.replace(notes=notes)))
    return record


def lines_of_import(launcher: Launcher, tree: Tree) -> Lines:
    """A warm parent has run these before any rank could note them. They have `UNSEEN` if the import failed."""
    with launcher.parent.folder() as folder:
        payload: JsonValue = {
            "tree": tree.model_dump(mode="json"),
            "device": launcher.place().device,
            "folder": str(folder),
        }
        importing = Process(name=IMPORT, entry="dsparity.rank.warm_up:trace_import", payload=payload)
        with scheduling.machine(alone=False):
            failure = launcher.parent.run([importing], 300).failure
        return collected(folder) | ({UNSEEN: set()} if failure else {})


def time_launch(scenario: Scenario, target: Target, notify: Notify = lambda _: None) -> tuple[float, ...]:
    """The step times of one more launch. Raises `Stopped` if it fails."""
    scenario = scenario.fitted_to(target)
    with target.launcher.parent.folder() as folder:
        readings = Jobs(scenario, target, folder, notify).run(Launches("costs", scenario.workload, (("time",),)))
    return metrics.of_timing(readings)["step_samples"][0]


def _measure(listed: Scenario, target: Target, asked: _Asked, *, last: bool) -> Record:
    started, clock = datetime.now(UTC), time.monotonic()
    launcher, (scenario, refusal) = target.launcher, _fitted(listed, target)
    workload, placement = scenario.workload, launcher.place(scenario.ranks, asked.cluster)
    gathering = Gathering(scenario, placement)
    gathering.notes += scenario.notes

    def so_far() -> Record:
        provenance = Provenance(
            dsparity=importlib.metadata.version("dsparity"),
            deepspeed=target.tree.revision,
            hardware=launcher.hardware,
            stack=launcher.stack,
            placement=placement,
            seed=launcher.settings.seed,
            timeout=launcher.settings.deadline(scenario),
            accommodations=_accommodations(workload, target.tree, placement.device),
        )
        record = Record(
            id=scenario.id,
            description=scenario.description,
            status="unjudged",
            reason="",
            **gathering.fields(),
            reproduce=reproduce.commands(scenario.id, provenance, launcher.settings.timeout),
            workload=workload.model_dump(mode="json"),
            config=deepspeed_config(workload, placement.ranks) if _has_config(workload) else None,
            fingerprint=listed.fingerprint,
            provenance=provenance,
            started=started,
            seconds=time.monotonic() - clock,
        )
        return derived(record)

    try:
        if refusal:
            raise refusal
        require(scenario, workload, target, asked.cluster, asked.saver)
        with launcher.parent.folder() as folder, _keeping(folder, asked.lines) as traces:
            jobs = Jobs(scenario, target, folder, asked.notify, asked.cluster, asked.saver, traces)
            for launches in plan(scenario, placement.backend, asked.costs):
                if launches.purpose == "costs" and asked.early:
                    asked.early(so_far())
                _collect(launches, jobs, gathering)
                for follow_up in gathering.follow_ups() if launches.purpose == "verdict" else ():
                    with launcher.parent.folder() as own:
                        _collect(follow_up, dataclasses.replace(jobs, folder=own), gathering)
    except Stopped as stop:
        gathering.stopped = stop
    except (HarnessError, OSError) as error:
        if isinstance(error, ParentDied) and not last:
            raise
        gathering.stopped = Stopped("error", str(error))
    return so_far()


def _fitted(listed: Scenario, target: Target) -> tuple[Scenario, Exception | None]:
    """With what keeps it from running. One version's refusal of a config must not end a range or a suite."""
    try:
        return listed.fitted_to(target), None
    except UsageError as error:
        return listed, Stopped("version", str(error))
    except (HarnessError, OSError) as error:
        return listed, error


@contextlib.contextmanager
def _keeping(folder: Path, lines: Lines | None) -> Iterator[Path | None]:
    try:
        yield None if lines is None else folder
    finally:
        add({} if lines is None else lines, collected(folder))


def _collect(launches: Launches, jobs: Jobs, gathering: Gathering) -> None:
    """The counterpart's failure is not the scenario's. Nor is DDP's, of a user's model that one process trains."""
    try:
        if launches.purpose == "counterpart":
            require(jobs.scenario, launches.workload, jobs.target, jobs.cluster)
        gathering.add(launches, jobs.run(launches))
    except Stopped as stop:
        if stop.readings and launches.purpose != "fp32":
            gathering.add(launches, [stop.readings])
        crowded_out = scheduling.has_company() and _is_late(stop.fault)
        if launches.purpose == "baseline" and isinstance(getattr(launches.workload, "model", None), UserModel):
            gathering.notes.append(f"DistributedDataParallel did not run, so no time is set against it: {stop.reason}")
            return
        if launches.purpose == "fp32" and not crowded_out:  # not every model can compute so
            gathering.notes.append(f"the model did not run {IN_FP32}, so its bounds stay wide: {stop.reason}")
            return
        if launches.purpose != "counterpart" or stop.is_error or crowded_out:
            raise
        gathering.notes.append(f"the run that its costs are set against did not end: {stop.reason}")


def _has_config(workload: Workload) -> TypeGuard[Training]:
    return isinstance(workload, Training) and LOOPS[workload.loop].uses_deepspeed


def _is_late(fault: Fault | None) -> bool:
    return fault is not None and fault.symptom == "deadline"


def _accommodations(workload: Workload, tree: Tree, device: Device) -> tuple[str, ...]:
    made = marks.accommodations(tree, device)
    if not isinstance(workload, Training):
        return *probes.accommodations(workload), *made
    return *made, *Features(workload).accommodations(device)
