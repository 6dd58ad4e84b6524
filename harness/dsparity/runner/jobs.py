"""Runs a scenario's launches as jobs, each on the right warm parent."""

import contextlib
import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from dsparity.meters import nvml
from dsparity.processes import placement as placements
from dsparity.processes import sandbox
from dsparity.processes.cluster import Cluster
from dsparity.processes.job import Failure, Job, Process
from dsparity.processes.parent import Notify
from dsparity.rank.launch import REFERENCE, Launch, Phase, Reading
from dsparity.runner import scheduling
from dsparity.runner.blame import Stopped, blame
from dsparity.runner.expected_defects import may_fall_out_of_step
from dsparity.runner.launcher import Target
from dsparity.runner.plan import Launches
from dsparity.schemas.provenance import Placement
from dsparity.schemas.scenario import Scenario, Workload
from dsparity.schemas.training import Training
from dsparity.storage.files import write_whole
from dsparity.training.features.registry import Features

_MOST_THREADS = 16
#: The reference's deadline spans the ranks' pauses, which they limit themselves.
_SECONDS_OF_PAUSES = 7200
_READINGS = TypeAdapter(list[list[Reading]])

#: The role of a job that never imports DeepSpeed.
BASELINE = "baseline"


def idle_gpus(phases: tuple[Phase, ...], placement: Placement) -> dict[str, int]:
    """Read just before a job starts, on the node that will run it."""
    return nvml.used_by_device() if "meter" in phases and placement.device == "cuda" else {}


@dataclass(frozen=True)
class Jobs:
    """The jobs of one scenario. One that fails raises `Stopped`."""

    scenario: Scenario
    target: Target
    folder: Path
    notify: Notify = lambda _: None
    cluster: Cluster | None = None
    #: The DeepSpeed that takes every segment but the last, where that is another one.
    saver: Target | None = None
    #: Where the judged runs and the rehearsals leave the lines that they ran, if those are wanted.
    lines: Path | None = None

    @property
    def placement(self) -> Placement:
        return self.target.launcher.place(self.scenario.ranks, self.cluster)

    @property
    def timeout(self) -> float:
        return self.target.launcher.settings.deadline(self.scenario)

    def run(self, launches: Launches) -> list[list[Reading]]:
        """By launch, each process's reading."""
        if launches.purpose == "baseline":
            return self._run_once_a_command(launches)
        return [self._run(launches.workload, phases) for phases in launches.phases]

    def launch(self, workload: Workload, phases: tuple[Phase, ...]) -> Launch:
        launcher, placement = self.target.launcher, self.placement
        share = launcher.hardware.cores * placement.nodes // placement.ranks
        return Launch(
            workload=workload,
            phases=phases,
            placement=placement,
            tree=self.target.tree,
            seed=launcher.settings.seed,
            threads=min(max(share, 1), _MOST_THREADS) if self.scenario.large else 1,
            folder=self.folder,
            idle=idle_gpus(phases, placement),
            pairs_collectives=phases == ("judge",) and may_fall_out_of_step(self.scenario, placement),
            judged_afterwards=launcher.exclusive,
            lines=self.lines if "judge" in phases or "rehearse" in phases else None,
        )

    def ranks(self, launch: Launch, entry: str = "dsparity.rank.main:main") -> list[Process]:
        return [self._process(f"rank {rank}", entry, launch, rank) for rank in range(launch.placement.ranks)]

    def _run(self, workload: Workload, phases: tuple[Phase, ...]) -> list[Reading]:
        # Where NVML does not list our processes, another job's memory would count as this one's.
        sensitive = "time" in phases or ("meter" in phases and self.placement.device == "cuda")
        with scheduling.machine(alone=sensitive):
            launch = self.launch(workload, phases)
            if "judge" in phases and isinstance(workload, Training):
                return self._run_with_reference(workload, launch)
            return self._run_ranks(launch, self.target)

    def _run_ranks(self, launch: Launch, target: Target) -> list[Reading]:
        parent = target.parent if launch.uses_deepspeed else target.launcher.parent
        if isinstance(parent, Failure):
            raise blame(parent)
        if self.cluster:
            role = "deepspeed" if launch.uses_deepspeed else BASELINE
            outcome = self.cluster.run(parent, role, self.ranks(launch), self.timeout, self.notify)
        else:
            outcome = parent.run(ranks := self.ranks(launch), self.timeout, self.notify)
            if (box := ranks[0].sandbox) and outcome.failure and sandbox.needs_copies(outcome.failure):
                in_copies = [rank.replace(sandbox=box.replace(overlay=False)) for rank in ranks]
                outcome = parent.run(in_copies, self.timeout, self.notify)
        if outcome.failure:
            raise blame(outcome.failure, without_deepspeed=not launch.uses_deepspeed)
        return [Reading.model_validate(value) for value in outcome.values]

    def _run_with_reference(self, training: Training, launch: Launch) -> list[Reading]:
        """The ranks' readings, and last the reference's, whose process never imports DeepSpeed."""
        launcher, readings = self.target.launcher, []
        *earlier, last = Features(training).segments()
        # What another DeepSpeed did before it saved is no fault of the one that resumes.
        judged = launch.replace(segment=last) if self.saver else launch
        reference = self._process(REFERENCE, "dsparity.rank.reference:main", judged, 0)
        with launcher.parent.folder() as folder, contextlib.ExitStack() as stack:
            job = Job(processes=(reference,), timeout=self.timeout + _SECONDS_OF_PAUSES, folder=folder)
            beside = None if launch.judged_afterwards else stack.enter_context(launcher.parent.submit(job))
            stopped = None
            try:
                for segment in earlier:
                    saver = self.saver or self.target
                    placement = launcher.place(self.placement.ranks + segment.extra_ranks)
                    own = launch.replace(segment=segment, tree=saver.tree, placement=placement)
                    found = self._run_ranks(own.replace(workload=segment.training or training), saver)
                    readings += [] if self.saver else found
                readings += self._run_ranks(launch.replace(segment=last if earlier else None), self.target)
            except Stopped as stop:  # the steps that were taken are still judged
                stopped = stop
                launch.ended.touch()
            outcome = launcher.parent.outcome(
                beside or stack.enter_context(launcher.parent.submit(job)), lambda _: None
            )
        if outcome.failure:
            if stopped and outcome.failure.cause != "exception":  # else plain PyTorch cannot take the step either
                raise stopped
            raise blame(outcome.failure, without_deepspeed=True)
        readings.append(Reading.model_validate(outcome.values[0]))
        if stopped:
            stopped.readings = readings
            raise stopped
        return readings

    def _run_once_a_command(self, launches: Launches) -> list[list[Reading]]:
        """No DeepSpeed affects plain PyTorch's launches, so every commit of a range takes the first one's."""
        facts = f"{launches.workload.model_dump_json()} {self.placement} {self.scenario.large} {launches.phases}"
        kept = self.target.launcher.parent.scratch / BASELINE / hashlib.sha256(facts.encode()).hexdigest()[:24]
        trajectory, readings = self.launch(launches.workload, ()).trajectory, kept.with_suffix(".readings")
        with contextlib.nullcontext() if readings.exists() else scheduling.machine(alone=True):
            if not readings.exists():  # still, after the wait
                found = [self._run(launches.workload, phases) for phases in launches.phases]
                if trajectory.exists():
                    write_whole(kept, trajectory.read_bytes())
                write_whole(readings, _READINGS.dump_json(found))
            elif kept.exists():
                shutil.copyfile(kept, trajectory)
        return _READINGS.validate_json(readings.read_bytes())

    def _process(self, name: str, entry: str, launch: Launch, rank: int) -> Process:
        gpus, seat = len(self.target.launcher.gpus), self.cluster.seat(rank) if self.cluster else None
        env = placements.rank_environment(launch.placement, rank, gpus, seat)
        if launch.placement.device == "cuda" and scheduling.has_company():
            env |= placements.rotated_gpus(gpus, scheduling.slot() * self.target.launcher.settings.ranks)
        box = None if isinstance(launch.workload, Training) else launch.workload.sandbox
        return Process(name=name, entry=entry, payload=launch.model_dump(mode="json"), env=env, sandbox=box)
