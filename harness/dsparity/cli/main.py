"""The command's entry: its subcommands, and what becomes of errors and signals."""

import importlib
import importlib.metadata
import pkgutil
import signal
import sys
import traceback
from typing import Annotated

import typer

from dsparity import cli
from dsparity.report.terminal import tell
from dsparity.schemas.errors import HarnessError, UsageError

_NOT_COMMANDS = ("main", "options", "drafts")

app = typer.Typer(
    help="Check that DeepSpeed trains the same model as plain PyTorch, and track it across commits.\n\n"
    "Exit 0: all holds. Exit 1: a finding. Exit 2: wrong use, an error, or nothing measured.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dsparity {importlib.metadata.version('dsparity')}")
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", help="Show dsparity's version.", callback=_show_version)]


@app.callback()
def _group(_version: Version = False) -> None:
    """Keeps a command a subcommand when it is the only one that is loaded."""


def load_commands(asked: str) -> None:
    """A command is added by writing one file here, with its functions by name in `COMMANDS`.

    Only the file of that name is imported if there is one, so that a quick command does not wait for the others.
    """
    names = [module.name for module in pkgutil.iter_modules(cli.__path__) if module.name not in _NOT_COMMANDS]
    for module in [asked] if asked in names else names:
        for name, command in getattr(importlib.import_module(f"{cli.__name__}.{module}"), "COMMANDS", {}).items():
            app.command(name)(command)


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    words = sys.argv[1:] or ["--help"]
    try:
        load_commands(words[0])
        status = app(words, prog_name="dsparity", standalone_mode=False)
    except (UsageError, HarnessError, OSError) as error:
        status = _refuse(str(error))
    except Exception as error:
        if hasattr(error, "format_message"):  # the parser's complaints; their class differs between Typer's versions
            status = _refuse(error.format_message())
        else:
            traceback.print_exc()
            status = 2  # Python's own 1 would read as a finding
    sys.exit(status)


def _refuse(message: str) -> int:
    tell(message)
    return 2
