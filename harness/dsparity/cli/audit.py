"""`dsparity audit`."""

from pathlib import Path
from typing import Annotated

import typer

from dsparity.cli import options

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="DeepSpeed's JSON or Hjson, or Accelerate's YAML.")]
Release = Annotated[
    str | None, typer.Option("--deepspeed", metavar="RELEASE", help="Such as 0.18.4. Default: the installed one.")
]


def audit(
    config: Config, deepspeed: Release = None, arguments: options.Arguments = None, json_file: options.Json = None
) -> None:
    """List the known defects that your config has, and the release to take. Nothing is run."""
    from dsparity.analysis import auditing  # the other commands do without the readers of configs
    from dsparity.report import audit as report

    for given in (config, arguments):
        options.require_own_files(json_file, beside=given)
    found = auditing.of_file(config, deepspeed, arguments)
    options.write_json(json_file, found)
    report.show(found, str(config))
    raise typer.Exit(int(bool(found.certain)))


COMMANDS = {"audit": audit}
