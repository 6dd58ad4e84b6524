"""`dsparity bisect`."""

import math
from typing import Annotated

import typer

from dsparity.analysis import bisection, changes, lineage
from dsparity.cli import options
from dsparity.report import bisection as view
from dsparity.report import progress
from dsparity.runner.launcher import open_launcher
from dsparity.selection import select

Good = Annotated[str, typer.Argument(metavar="GOOD", help="A release, a checkout, or a git ref of --repo.")]
Bad = Annotated[str, typer.Argument(metavar="BAD", help="Likewise. If it is the older, the fix is found.")]
Globs = Annotated[list[str], typer.Option("-k", metavar="GLOB", help="The ids that show the change. Repeatable.")]
Kind = Annotated[changes.Kind | None, typer.Option("--kind", help="The kind of finding to follow. Default: the worst.")]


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
    """Name the commit or release that brought a finding, or the one that fixed it."""
    options.require_one_node("bisect")
    scenarios = select(None, globs)
    settings = options.settings(device, ranks, seed, timeout, jobs)
    options.require_writable(json_file)
    line = lineage.between(good, bad, options.repository(repo), progress.each)
    with progress.Bar(len(scenarios) + math.ceil(math.log2(len(line.points) - 1))) as bar:
        bar.begin("importing torch")
        with open_launcher(settings) as launcher:
            found = bisection.bisect(line, scenarios, launcher, kind, bar, reusing=not everything)
    view.show(found)
    options.write_json(json_file, found)
    raise typer.Exit(found.exit_code)


COMMANDS = {"bisect": bisect}
