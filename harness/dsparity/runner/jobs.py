"""Runs one launch of a scenario as a job, on the right warm parent."""

from pathlib import Path

from dsparity.meters import nvml
from dsparity.ranks import placement as placements
from dsparity.ranks.job import Failure, Job, Process
from dsparity.ranks.parent import Notify
from dsparity.records.scenario import Scenario, Training, Workload
from dsparity.runner.blame import blame
from dsparity.runner.launch import REFERENCE, Launch, Phase, Reading
from dsparity.runner.station import Rig

_SECONDS = 120.0
_SECONDS_IF_SLOW = 1800.0
_MOST_THREADS = 16


class Jobs:
    """The jobs of one scenario. A job that fails raises `Stopped`."""

    def __init__(self, scenario: Scenario, rig: Rig, folder: Path, notify: Notify) -> None:
        self._scenario, self._rig, self._folder, self._notify = scenario, rig, folder, notify
        self._station = rig.station
        self.placement = rig.station.place(scenario.ranks)
        slow = scenario.large or scenario.workload.compiles
        self._timeout = rig.station.settings.timeout or (_SECONDS_IF_SLOW if slow else _SECONDS)

    def run(self, workload: Workload, *phases: Phase) -> list[Reading]:
        """Each rank's reading."""
        plain = isinstance(workload, Training) and workload.engine == "ddp"
        parent = self._station.parent if plain else self._rig.parent
        if isinstance(parent, Failure):
            raise blame(parent, self._rig.tree)
        launch = self._launch(workload, phases)
        ranks = [self._process(f"rank {rank}", "rank", launch, rank) for rank in range(self.placement.ranks)]
        outcome = parent.run(ranks, self._timeout, self._notify)
        if outcome.failure:
            raise blame(outcome.failure, None if plain else self._rig.tree)
        return [Reading.model_validate(value) for value in outcome.values]

    def judge(self) -> list[Reading]:
        """Each rank's reading, and for a training the reference's, which runs beside them without DeepSpeed."""
        workload = self._scenario.workload
        if not isinstance(workload, Training):
            return self.run(workload, "judge")
        parent = self._station.parent
        reference = self._process(REFERENCE, "reference", self._launch(workload, ("judge",)), 0)
        # Its deadline spans the ranks' pauses, which they limit themselves.
        with (
            parent.folder() as folder,
            parent.submit(Job(processes=(reference,), timeout=self._timeout + 7200, folder=folder)) as job,
        ):
            readings = self.run(workload, "judge")
            outcome = parent.outcome(job, lambda _: None)
        if outcome.failure:
            raise blame(outcome.failure, None)
        return [*readings, Reading.model_validate(outcome.values[0])]

    def _launch(self, workload: Workload, phases: tuple[Phase, ...]) -> Launch:
        share = self._station.hardware.cores * self.placement.nodes // self.placement.ranks
        return Launch(
            workload=workload,
            phases=phases,
            placement=self.placement,
            tree=self._rig.tree,
            seed=self._station.settings.seed,
            threads=min(max(share, 1), _MOST_THREADS) if self._scenario.large else 1,
            folder=self._folder,
            idle=nvml.used_by_device() if "meter" in phases and self.placement.device == "cuda" else {},
        )

    def _process(self, name: str, module: str, launch: Launch, rank: int) -> Process:
        env = placements.rank_environment(self.placement, rank, len(self._station.gpus))
        return Process(
            name=name, entry=f"dsparity.runner.{module}:main", payload=launch.model_dump(mode="json"), env=env
        )
