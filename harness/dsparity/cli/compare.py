"""`dsparity compare`."""

import contextlib
import time
from pathlib import Path
from typing import Annotated

import typer

from dsparity import selection
from dsparity.analysis import acknowledgements
from dsparity.analysis.reuse import Reuse
from dsparity.cli import options
from dsparity.cli.drafts import Drafts
from dsparity.report import comparison as view
from dsparity.report import markdown, progress
from dsparity.runner.launcher import open_target, start_launcher
from dsparity.schemas.errors import UsageError
from dsparity.storage.files import write_whole
from dsparity.versions import own_tests, specs

Base = Annotated[str, typer.Argument(metavar="BASE", help="A release, a directory, or a git ref of --repo.")]
Head = Annotated[str, typer.Argument(metavar="HEAD", help="Likewise: the version to be judged against BASE.")]
Markdown = Annotated[Path | None, typer.Option("--markdown", metavar="FILE", help="Also write it for a pull request.")]
Acknowledged = Annotated[
    Path | None, typer.Option("--acknowledged", metavar="FILE", help="Accepted changes, with their reasons, in TOML.")
]
Budget = Annotated[
    str | None,
    typer.Option(
        "--budget",
        metavar="TIME",
        help="Run the scenarios that reach the change, the likeliest first, for so long. Default: 5m, or without "
        "a limit if --suite or -k is given.",
    ),
]
_USUAL_BUDGET = "5m"
#: The rest is left for the last scenarios, which may be measured again, and for the report.
_PLANNED_SHARE = 0.95


def compare(
    base: Base,
    head: Head,
    repo: options.Repo = None,
    suite: options.Suite = None,
    globs: options.Globs = None,
    budget: Budget = None,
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
    from dsparity.hunt.gate import Gate  # the other commands do without NumPy and the XML libraries
    from dsparity.report import junit

    options.require_one_node("compare")
    if not (base and head):
        raise UsageError(f"{'HEAD' if base else 'BASE'} is empty: give a release, a directory or a git ref")
    is_chosen = bool(suite or globs)
    budget = budget or (None if is_chosen else _USUAL_BUDGET)
    deadline = None if budget is None else time.monotonic() + _PLANNED_SHARE * options.seconds("--budget", budget)
    scenarios, of_tests = selection.split(suite if is_chosen else "full", globs or ())
    settings = options.settings(device, ranks, seed, timeout, jobs)
    accepted = acknowledgements.read(acknowledged) if acknowledged else ()
    options.require_own_files(json_file, markdown_file, junit_file, beside=acknowledged)
    gate, drafts = Gate(scenarios, deadline, explores=not is_chosen), Drafts(json_file)
    interrupted = False
    try:
        with start_launcher(settings) as ready, contextlib.ExitStack() as stack:
            trees = [specs.resolve(spec, options.repository(repo), progress.each) for spec in (base, head)]
            # The gate holds this very list.
            scenarios += selection.tests_of(own_tests.older_first(*trees)[0], of_tests) if of_tests else []
            bar = stack.enter_context(progress.Bar(None if budget else len(scenarios)))
            bar.begin("importing torch and DeepSpeed")
            launcher = ready()
            old, new = (stack.enter_context(open_target(launcher, tree)) for tree in trees)
            for _ in gate.run(old, new, None if everything else Reuse.between(old, new), bar):
                drafts.offer(lambda: gate.comparison(accepted))
    except (KeyboardInterrupt, SystemExit):
        interrupted = True
        raise
    finally:  # an interrupted comparison keeps what it has measured, and names the rest
        comparison = gate.comparison(accepted)
        if comparison.scenarios or interrupted:
            options.write_json(json_file, comparison)
            if markdown_file:
                write_whole(markdown_file, markdown.render(comparison))
            if junit_file:
                write_whole(junit_file, junit.of_comparison(comparison))
            view.show(comparison)
    raise typer.Exit(comparison.exit_code)


COMMANDS = {"compare": compare}
