"""`dsparity compare`."""

from pathlib import Path
from typing import Annotated

import typer

from dsparity.analysis import acknowledgements
from dsparity.analysis.comparison import Comparison, contrasts, lines_run
from dsparity.analysis.contrast import Contrast
from dsparity.analysis.reuse import Reuse
from dsparity.cli import options
from dsparity.report import comparison as view
from dsparity.report import markdown, progress
from dsparity.runner.launcher import open_launcher, open_target
from dsparity.schemas.errors import UsageError
from dsparity.selection import select
from dsparity.storage.files import write_whole
from dsparity.versions import specs

Base = Annotated[str, typer.Argument(metavar="BASE", help="A release, a directory, or a git ref of --repo.")]
Head = Annotated[str, typer.Argument(metavar="HEAD", help="Likewise: the version to be judged against BASE.")]
Markdown = Annotated[Path | None, typer.Option("--markdown", metavar="FILE", help="Also write it for a pull request.")]
Acknowledged = Annotated[
    Path | None, typer.Option("--acknowledged", metavar="FILE", help="Accepted changes, with their reasons, in TOML.")
]


def compare(
    base: Base,
    head: Head,
    repo: options.Repo = None,
    suite: options.Suite = None,
    globs: options.Globs = None,
    device: options.Device = None,
    ranks: options.Ranks = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = None,
    acknowledged: Acknowledged = None,
    json_file: options.Json = None,
    markdown_file: Markdown = None,
    junit_file: options.Junit = None,
    jobs: options.Jobs = None,
    everything: options.All = False,
) -> None:
    """Say what got worse from one version to another: the gate for a pull request or an upgrade."""
    from dsparity.report import junit  # the other commands do without its XML libraries

    options.require_one_node("compare")
    if not (base and head):
        raise UsageError(f"{'HEAD' if base else 'BASE'} is empty: give a release, a directory or a git ref")
    scenarios = select(suite, globs or ())
    settings = options.settings(device, ranks, seed, timeout, jobs)
    accepted = acknowledgements.read(acknowledged) if acknowledged else ()
    options.require_own_files(json_file, markdown_file, junit_file, beside=acknowledged)
    found: list[Contrast] = []
    interrupted, lines = False, None
    try:
        trees = [specs.resolve(spec, options.repository(repo), progress.each) for spec in (base, head)]
        with progress.Bar(len(scenarios)) as bar:
            bar.begin("importing torch and DeepSpeed")
            with (
                open_launcher(settings) as launcher,
                open_target(launcher, trees[0]) as old,
                open_target(launcher, trees[1]) as new,
            ):
                reuse = None if everything else Reuse.between(old, new)
                for one in contrasts(scenarios, old, new, bar, reuse=reuse):
                    found.append(one)
                lines = lines_run(found, old.tree, new)
    except (KeyboardInterrupt, SystemExit):
        interrupted = True
        raise
    finally:  # an interrupted comparison keeps what it has measured, and names the rest
        comparison = Comparison.among(scenarios, found, accepted).replace(lines=lines)
        if found or interrupted:
            options.write_json(json_file, comparison)
            if markdown_file:
                write_whole(markdown_file, markdown.render(comparison))
            if junit_file:
                write_whole(junit_file, junit.of_comparison(comparison))
            view.show(comparison)
    raise typer.Exit(comparison.exit_code)


COMMANDS = {"compare": compare}
