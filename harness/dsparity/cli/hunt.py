"""`dsparity hunt`."""

import re
from typing import Annotated

import typer
from filelock import FileLock, Timeout

from dsparity.cli import options
from dsparity.cli.run import Spec
from dsparity.processes.job import Failure
from dsparity.report import progress, terminal
from dsparity.runner.launcher import open_launcher, open_target
from dsparity.schemas.errors import UsageError
from dsparity.schemas.lines import Lines
from dsparity.versions import specs
from dsparity.versions.tree import Tree

For = Annotated[str, typer.Option("--for", metavar="TIME", help="How long to go on, such as 90s, 20m or 1h30m.")]
Draws = Annotated[
    int | None, typer.Option("--draws", min=1, help="Stop after so many more trainings, if that is sooner.")
]
Near = Annotated[
    str | None,
    typer.Option("--near", metavar="GOOD..BAD", help="Hunt on BAD, and prefer what reaches the changed lines."),
]


def hunt(
    duration: For = "1h",
    draws: Draws = None,
    near: Near = None,
    deepspeed: Spec = None,
    repo: options.Repo = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = None,
    jobs: options.Jobs = None,
    out: options.Out = options.DEFAULT_OUT,
) -> None:
    """Search at random for defects that no scenario was written for. Run again, it goes on where it stopped."""
    from dsparity.hunt.hunting import Hunt, with_patience
    from dsparity.hunt.notebook import FILE, Notebook
    from dsparity.report import hunt as view

    options.require_one_node("hunt")
    seconds, settings = options.seconds("--for", duration), options.settings(device, None, seed, timeout, jobs)
    tree, aimed = _aim(near, deepspeed, repo)
    with progress.Bar(None) as bar:
        bar.begin("importing torch and DeepSpeed")
        with open_launcher(settings) as launcher, open_target(launcher, tree) as target:
            if isinstance(target.parent, Failure):
                raise UsageError(f"this DeepSpeed cannot be imported: {target.parent.message}")
            device_name, version = launcher.place().device, re.sub(r"[^\w.]", "-", tree.revision.version)
            folder = out / "hunt" / f"{version}-{tree.revision.digest[:8]}-{device_name}-seed{seed}"
            options.require_writable(folder / FILE)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                with FileLock(folder / "lock", blocking=False):
                    book = Notebook.open(folder)
                    try:
                        Hunt(with_patience(target), book, folder, bar, aimed).run(seconds, draws)
                    finally:
                        view.show(book, folder, aimed)
            except Timeout:
                raise UsageError(f"another hunt is using {folder}: give this one another --seed") from None
    if not (book.statuses.get("pass") or book.findings):
        terminal.tell("nothing was judged: every training was skipped or ended in an error")
        raise typer.Exit(2)
    raise typer.Exit(int(bool(book.new)))


def _aim(near: str | None, deepspeed: str | None, repo: str | None) -> tuple[Tree, Lines]:
    """The DeepSpeed to hunt on, and the lines to aim for in it."""
    from dsparity.analysis.difference import Difference

    if near is None:
        return specs.resolve(deepspeed, options.repository(repo) if deepspeed else repo, progress.each), {}
    ends = re.fullmatch(r"(.*[^./])\.\.([^.].*|\..*)", near)
    if not ends:
        raise UsageError(f"--near is {near!r}: write GOOD..BAD, such as 0.20.2..0.20.3")
    if deepspeed:
        raise UsageError("--near hunts on its second version, so leave --deepspeed out")
    good, bad = (specs.resolve(end, options.repository(repo), progress.each) for end in ends.groups())
    return bad, Difference.between(good.package, bad.package).first_lines


COMMANDS = {"hunt": hunt}
