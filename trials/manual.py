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
        context = command.context_class(command, info_name=f"dsparity {name}", terminal_width=110)
        blocks.append(f"## {name}\n\n```text\n{command.get_help(context)}\n```\n")
    return "\n".join(blocks)


if __name__ == "__main__":
    sys.exit(not PAGE.write_text(page()))
