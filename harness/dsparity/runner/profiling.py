"""Launches that say where a step's costs go. They give no verdict."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

from dsparity.processes.job import Failure
from dsparity.runner import emulation, scheduling
from dsparity.runner.blame import blame
from dsparity.runner.jobs import Jobs
from dsparity.runner.launcher import Target
from dsparity.schemas.scenario import Scenario
from dsparity.storage.files import file_name, write_whole

#: An amount by phase and function.
Shares = Counter[tuple[str, str]]


def shares(scenario: Scenario, target: Target, kind: Literal["time", "memory"]) -> list[dict[str, Shares]]:
    """By rank and measure. Raises `Stopped` if the launch fails."""
    with target.launcher.parent.folder() as folder:
        ranks = _run(f"of_{kind}", scenario, target, folder)
    return [
        {measure: Counter({(phase, name): amount for phase, name, amount in rows}) for measure, rows in rank.items()}
        for rank in ranks
    ]


def keep_traces(scenario: Scenario, target: Target, out: Path) -> None:
    """For each rank, ID-rankN.json for Perfetto and ID-rankN.prof for pstats. Raises `Stopped` likewise."""
    with target.launcher.parent.folder() as folder:
        _run("traces", scenario, target, folder)
        for file in folder.glob("rank*.*"):
            write_whole(out / file_name(scenario.id, f"-{file.name}"), file.read_bytes())


def _run(entry: str, scenario: Scenario, target: Target, folder: Path) -> Any:
    fitted = scenario.fitted_to(target)
    with emulation.suited(fitted, target) as suited:
        return _launch(entry, Jobs(fitted, suited, folder))


def _launch(entry: str, jobs: Jobs) -> Any:
    target = jobs.target
    ranks = jobs.ranks(jobs.launch(jobs.scenario.workload, ("time",)), f"dsparity.rank.profiling:{entry}")
    if isinstance(target.parent, Failure):
        raise blame(target.parent)
    with scheduling.machine(alone=entry != "of_memory"):
        outcome = target.parent.run(ranks, jobs.timeout)
    if outcome.failure:
        raise blame(outcome.failure)
    return outcome.values
