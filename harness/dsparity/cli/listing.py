"""`dsparity list`."""

import json

from dsparity.cli import options
from dsparity.report import terminal
from dsparity.selection import select
from dsparity.storage.files import write_whole


def list_scenarios(suite: options.Suite = None, globs: options.Globs = None, json_file: options.Json = None) -> None:
    """Show the scenarios that a selection holds."""
    scenarios = select(suite, globs or ())
    options.require_writable(json_file)
    if json_file:
        entries = [{"id": scenario.id, "description": scenario.description} for scenario in scenarios]
        write_whole(json_file, json.dumps({"schema": 1, "scenarios": entries}, indent=2) + "\n")
    terminal.show_scenarios(scenarios)


COMMANDS = {"list": list_scenarios}
