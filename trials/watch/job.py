"""Runs a training under the watch, as a user's would run, on ranks that are forked from a warm parent."""

import os
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsparity.processes import job, placement
from dsparity.processes.parent import WarmParent
from dsparity.runner.jobs import Jobs
from dsparity.runner.launcher import Target
from dsparity.schemas.provenance import Placement
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Training
from dsparity.schemas.verdict import StepFacts
from dsparity.training.features.registry import Features
from dsparity.watcher import events
from dsparity.watcher.events import Event, Remark
from dsparity.watcher.naming import known_defects
from dsparity.watcher.report import Report

_SECONDS = 1800


@dataclass(frozen=True)
class Outcome:
    report: Report
    #: What the function returned, by rank.
    values: tuple[Any, ...]
    failure: job.Failure | None


def run(target: Target, function: str, *, every: int | None = 1, stops: bool = False, **options: Any) -> Outcome:
    """`function` is `module:name`, and is given the rank's group and the options. With no `every` it is not watched."""
    place = target.launcher.place()
    payload: Any = {"function": function, "options": options, "place": place.model_dump()}
    ranks = [
        job.Process(
            name=f"rank {rank}",
            entry=f"{__name__}:_call",
            payload=payload,
            env=placement.rank_environment(place, rank, 0),
        )
        for rank in range(place.ranks)
    ]
    return _watched(target, ranks, Report(known_defects), every, stops)


def run_scenario(target: Target, scenario: Scenario) -> Report:
    """The judged runs of a built-in training, with no reference beside them."""
    report, training = Report(known_defects), scenario.workload
    assert isinstance(training, Training)
    _train(target, scenario, training, report)
    steps = [StepFacts(skipped=not one.applied, norm=one.norm) for one in report.checked.values()]
    for _, further in (run for expects in Features(training).expectations for run in expects.follow_ups(steps)):
        _train(target, scenario, further, report)
    return report


def _train(target: Target, scenario: Scenario, training: Training, report: Report) -> None:
    with target.launcher.parent.folder() as folder:
        jobs, segments = Jobs(scenario, target, folder), Features(training).segments()
        for segment in segments:
            launch = jobs.launch(segment.training or training, ("judge",)).replace(
                segment=segment if segments[1:] else None,
                placement=target.launcher.place(jobs.placement.ranks + segment.extra_ranks),
                judged_afterwards=True,
            )
            _watched(target, jobs.ranks(launch), report, 1, False)


def _watched(target: Target, ranks: Sequence[job.Process], report: Report, every: int | None, stops: bool) -> Outcome:
    assert isinstance(target.parent, WarmParent), target.parent
    with target.parent.folder() as folder:
        settings: Any = {"every": every, "stops": stops, "folder": str(folder)}
        wrapped = [
            one.replace(entry=f"{__name__}:_rank", payload=settings | {"entry": one.entry, "payload": one.payload})
            for one in ranks
        ]
        outcome = target.parent.run(wrapped, _SECONDS)
        for line in (line for file in sorted(folder.glob("*.events")) for line in file.read_text().splitlines()):
            report.add(events.decoded(line))
    if outcome.failure:
        report.add(Remark("error", outcome.failure.message))
    return Outcome(report, outcome.values, outcome.failure)


def _rank(given: dict[str, Any]) -> Any:
    from dsparity.watcher.session import Session

    def write(event: Event) -> None:
        with Path(given["folder"], f"{os.environ['RANK']}.events").open("a") as file:
            print(events.encoded(event), file=file)

    if given["every"]:
        Session(write, every=given["every"], stops=given["stops"])
    return pkgutil.resolve_name(given["entry"])(given["payload"])


def _call(given: dict[str, Any]) -> Any:
    from dsparity.processes.group import join

    group = join(Placement(**given["place"]))
    value = pkgutil.resolve_name(given["function"])(group, **given["options"])
    group.barrier()
    return value
