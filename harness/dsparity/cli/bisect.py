"""`dsparity bisect`."""

import math
from enum import StrEnum
from typing import Annotated

import typer

from dsparity.analysis import bisection, lineage
from dsparity.cli import options
from dsparity.processes.cluster import under_torchrun
from dsparity.report import bisection as view
from dsparity.report import progress
from dsparity.runner.launcher import open_launcher
from dsparity.schemas.errors import UsageError
from dsparity.selection import select
from dsparity.storage.files import write_whole


class KindName(StrEnum):
    parity = "parity"
    crash = "crash"
    time = "time"
    traffic = "traffic"
    memory = "memory"
    lost = "lost"


Good = Annotated[str, typer.Argument(metavar="GOOD", help="A release, a checkout, or a git ref of --repo.")]
Bad = Annotated[str, typer.Argument(metavar="BAD", help="Likewise. If it is the older, the mending commit is found.")]
Globs = Annotated[list[str], typer.Option("-k", metavar="GLOB", help="The ids that show the change. Repeatable.")]
Kind = Annotated[KindName | None, typer.Option("--kind", help="The kind of finding to follow. Default: the gravest.")]


def bisect(
    good: Good,
    bad: Bad,
    globs: Globs,
    kind: Kind = None,
    repo: options.Repo = None,
    device: options.Device = None,
    ranks: options.Ranks = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = None,
    json_file: options.Json = None,
    jobs: options.Jobs = None,
    everything: options.All = False,
) -> None:
    """Name the commit or release that brought a finding, or the one that mended it."""
    if under_torchrun():
        raise UsageError("bisect runs on one node: start it without torchrun")
    scenarios = select(None, globs)
    settings = options.settings(device, ranks, seed, timeout, jobs)
    options.require_writable(json_file)
    line = lineage.between(good, bad, options.repository(repo), progress.each)
    with progress.Bar(len(scenarios) + math.ceil(math.log2(len(line.points) - 1))) as bar:
        bar.begin("importing torch")
        with open_launcher(settings) as launcher:
            found = bisection.bisect(
                line, scenarios, launcher, kind.value if kind else None, bar, carrying=not everything
            )
    view.show(found)
    if json_file:
        write_whole(json_file, found.model_dump_json(indent=2) + "\n")
    raise typer.Exit(found.exit_code)


COMMANDS = {"bisect": bisect}
