"""`dsparity track`."""

from typing import Annotated

import typer

from dsparity.catalogue.selection import select
from dsparity.cli import dashboard, options
from dsparity.cli.run import exit_code
from dsparity.report import progress, terminal
from dsparity.runner.station import open_station
from dsparity.subject import specs

Range = Annotated[
    str, typer.Argument(metavar="FIRST..LAST", help="Releases, or git refs of --repo. Both ends are included.")
]


def track(
    span: Range,
    repo: options.Repo = None,
    suite: options.Suite = None,
    globs: options.Globs = None,
    device: options.Device = None,
    ranks: options.Ranks = 2,
    seed: options.Seed = 0,
    timeout: options.Timeout = None,
    out: options.Out = options.DEFAULT_OUT,
) -> None:
    """Run the asv suite over a range, measuring only what is missing, and write the dashboard."""
    from dsparity.asv_plugin import driver  # asv is slow to import, and the other commands do without it
    from dsparity.asv_plugin.tracking import Tracking

    scenarios = select(suite and suite.value, globs or ())
    settings = options.settings(device, ranks, seed, timeout)
    options.require_writable(out / "results" / "benchmarks.json")
    driver.require_replaceable(out / "html")
    repository, commits = specs.resolve_range(span, repo, progress.each)
    with open_station(settings) as station:
        tracking = Tracking(station, repository, commits, scenarios, out)
        terminal.tell(f"{tracking.missing} of {len(commits) * len(scenarios)} results to measure")
        with progress.Bar(tracking.missing) as bar:
            tracking.run(bar)
    history = tracking.records()
    terminal.show_history(history)
    dashboard.write(repository, out)
    raise typer.Exit(exit_code([record for _, records in history for record in records], findings_count=False))
