"""`dsparity track`."""

import contextlib
import re
from typing import Annotated

import typer

from dsparity.cli import dashboard, options
from dsparity.cli.run import exit_code
from dsparity.report import progress, terminal
from dsparity.runner.launcher import start_launcher
from dsparity.schemas.errors import UsageError
from dsparity.selection import select
from dsparity.versions import specs

Range = Annotated[
    list[str],
    typer.Argument(
        metavar="FIRST..LAST ...",
        help="Releases, or git refs of --repo. Both ends are included. Give any number of ranges and single versions.",
    ),
]
Shard = Annotated[
    str | None, typer.Option("--shard", metavar="I/N", help="Take every N-th commit, starting with the I-th (from 1).")
]


def track(
    spans: Range,
    repo: options.Repo = None,
    suite: options.Suite = None,
    globs: options.Globs = None,
    device: options.Device = None,
    ranks: options.Ranks = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = None,
    out: options.Out = options.DEFAULT_OUT,
    shard: Shard = None,
    jobs: options.Jobs = None,
    everything: options.All = False,
) -> None:
    """Run the asv suite over a range, measuring only what is missing, and write the dashboard."""
    from dsparity.asv_plugin import publishing, upkeep  # asv is slow to import, and the other commands do without it
    from dsparity.asv_plugin.tracking import Tracking

    options.require_one_node("track", "use `dsparity run` under torchrun, or split the range with --shard")
    part = _slice(shard)
    scenarios = select(suite, globs or ())
    settings = options.settings(device, ranks, seed, timeout, jobs)
    options.require_writable(out / "results" / "benchmarks.json")
    publishing.require_replaceable(out / "html")
    with contextlib.ExitStack() as stack:
        # Before torch is imported, which would disturb the timing of a run that has the folder.
        stack.enter_context(upkeep.keeping(out / "results", terminal.tell))
        ready = stack.enter_context(start_launcher(settings))
        repository, every = specs.resolve_ranges(spans, options.repository(repo), progress.each)
        if not (commits := every[part]):
            terminal.tell(f"shard {shard} has no commit, since the range has only {len(every)}")
            return
        tracking = Tracking(ready(), repository, commits, scenarios, out, reusing=not everything)
        terminal.tell(f"{tracking.missing} of {len(commits) * len(scenarios)} results to measure")
        with progress.Bar(tracking.missing) as bar:
            for _ in tracking.run(bar):
                publishing.publish(repository, out)
                bar.tell(f"The dashboard has the results so far: {dashboard.where(out)}")
        history = tracking.records()
        terminal.show_history(history)
        dashboard.write(repository, out)
    earlier = [record for _, records in history[:-1] for record in records]
    raise typer.Exit(exit_code(history[-1][1], earlier, findings_count=False))


def _slice(shard: str | None) -> slice:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", "1/1" if shard is None else shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard is {shard!r}: write I/N with I from 1 to N, such as 2/4")
    return slice(int(match[1]) - 1, None, int(match[2]))


COMMANDS = {"track": track}
