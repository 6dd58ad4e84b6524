"""Writes docs/options.md from the commands' own help: python -m trials.manual"""

import sys
from pathlib import Path
from typing import Any

import typer

from dsparity.cli import main

PAGE = Path(__file__).parents[1] / "docs" / "options.md"
_HEAD = """<!-- `make options` writes this page from the commands' help. -->
# Options

Every command and its options, as `dsparity COMMAND --help` gives them.
[commands.md](commands.md) says how to name a version and choose scenarios.
"""


def page() -> str:
    main.load_commands("")
    group: Any = typer.main.get_command(main.app)
    blocks = [_HEAD]
    for name, command in sorted(group.commands.items()):
        rows = "\n".join(map(_row, command.params))
        blocks.append(f"## {name}\n\n{' '.join(command.help.split())}\n\n| option | meaning |\n|---|---|\n{rows}\n")
    return "\n".join(blocks)


def _row(option: Any) -> str:
    value = option.metavar or "|".join(getattr(option.type, "choices", ())) or "N"
    names = value if option.param_type_name == "argument" else f"{option.opts[0]} {'' if option.is_flag else value}"
    default = [f"Default: `{option.default}`."] if option.default not in (None, False) else []
    variable = [f"Also `{option.envvar}`."] if option.envvar else []
    cells = (f"`{names.strip()}`", " ".join([option.help or "", *default, *variable]).strip())
    return "| {} | {} |".format(*(cell.replace("|", r"\|") for cell in cells))


if __name__ == "__main__":
    sys.exit(not PAGE.write_text(page()))
