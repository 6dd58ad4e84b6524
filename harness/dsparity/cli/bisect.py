"""`dsparity bisect`."""

import math
from typing import Annotated

import typer

from dsparity.analysis import bisection, changes, lineage
from dsparity.cli import check, options
from dsparity.report import bisection as view
from dsparity.report import progress
from dsparity.runner.launcher import open_launcher
from dsparity.schemas.errors import UsageError
from dsparity.selection import select

Good = Annotated[str, typer.Argument(metavar="GOOD", help="A release, a checkout, or a git ref of --repo.")]
Bad = Annotated[str, typer.Argument(metavar="BAD", help="Likewise. If it is the older, the fix is found.")]
Globs = Annotated[list[str] | None, typer.Option("-k", metavar="GLOB", help="The scenarios that show it. Repeatable.")]
Kind = Annotated[changes.Kind | None, typer.Option("--kind", help="The kind of finding to follow. Default: the worst.")]


def bisect(
    good: Good,
    bad: Bad,
    words: check.Words = None,
    globs: Globs = None,
    script: check.Script = None,
    model: check.Model = None,
    overrides: check.Overrides = None,
    loop: check.Loop = None,
    arguments: options.Arguments = None,
    full_size: check.FullSize = False,
    trust_remote_code: check.Trust = False,
    allow_writes: check.AllowWrites = False,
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
    """Name the commit or release that broke or fixed a scenario, a config or a script."""
    options.require_one_node("bisect")
    of_check = (words, script, model, overrides, loop, arguments, full_size, trust_remote_code, allow_writes)
    if any(of_check) == bool(globs):
        raise UsageError("say what shows the change: scenarios with -k, or else a CONFIG or --script FILE")
    wanted = None if globs else check.asked_for(*of_check, json_file)
    scenarios = select(None, globs) if globs else []
    settings = options.settings(device, ranks, seed, timeout, jobs)
    options.require_writable(json_file)
    line = lineage.between(good, bad, options.repository(repo), progress.each)
    with progress.Bar((len(scenarios) or 1) + math.ceil(math.log2(len(line.points) - 1))) as bar:
        bar.begin("importing torch")
        with open_launcher(settings) as launcher:
            scenarios = [wanted.scenario(launcher)] if wanted else scenarios
            found = bisection.bisect(line, scenarios, launcher, kind, bar, reusing=not everything)
    view.show(found)
    options.write_json(json_file, found)
    raise typer.Exit(found.exit_code)


COMMANDS = {"bisect": bisect}
