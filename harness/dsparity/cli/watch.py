"""`dsparity watch`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from dsparity.cli import options
from dsparity.schemas.errors import UsageError
from dsparity.storage.files import write_whole
from dsparity.watcher.joining import EVERY
from dsparity.watcher.report import shown

Command = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="-- COMMAND", help="What starts your job: deepspeed, torchrun, accelerate launch or python."
    ),
]
Every = Annotated[int, typer.Option("--every", metavar="N", min=1, help="After the first steps, check one in N.")]
Stop = Annotated[bool, typer.Option("--stop", help="End the job at the first finding.")]


def watch(command: Command = None, every: Every = EVERY, stop: Stop = False, json_file: options.Json = None) -> None:
    """Check a real training from inside its own job."""
    from dsparity.analysis import watching

    if not command:
        raise UsageError("give the command that starts your job, as in: dsparity watch -- deepspeed train.py")
    options.require_writable(json_file)
    named = (Path(word.rpartition("=")[2]) for word in command)
    with contextlib.suppress(OSError):  # a word may be too long for a path
        if json_file and json_file.is_file() and any(one.exists() and json_file.samefile(one) for one in named):
            raise UsageError(f"--json would overwrite {json_file}, which the command names")
    _show(f"starting the job; its first steps are checked, and then one in {every}")
    report = watching.run(command, every, stop, _show)
    if json_file:
        write_whole(json_file, json.dumps(report.document(), indent=2) + "\n")
    _show(report.summary)
    raise typer.Exit(report.exit_code)


def _show(line: str) -> None:
    with contextlib.suppress(OSError):  # the job must outlive a terminal that has gone
        print(shown(line), end="", file=sys.stderr, flush=True)


COMMANDS = {"watch": watch}
