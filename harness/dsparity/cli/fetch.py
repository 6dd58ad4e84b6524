"""`dsparity fetch`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer
from packaging.version import Version

from dsparity.report import progress, terminal, units
from dsparity.schemas.errors import UsageError
from dsparity.versions import sdists

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Made if need be. Releases that it has are kept.")]


def fetch(folder: Folder) -> None:
    """Download DeepSpeed's releases into a folder, for a host without a network."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot use {folder} as a folder ({error.strerror})") from error
    if not os.access(folder, os.W_OK):
        raise UsageError(f"cannot write to {folder}")
    archives = sdists.fetch(folder, progress.each)
    if not archives:
        raise UsageError(f"the package index offers no release of DeepSpeed from {sdists.OLDEST} on")
    versions = sorted(archives, key=Version)
    total = units.size(sum(archive.stat().st_size for archive in archives.values()))
    terminal.say(f"{folder} holds {len(versions)} release(s), {versions[0]} to {versions[-1]} ({total}).")
    terminal.say(f"To use them: export DSPARITY_RELEASES={shlex.quote(str(folder.absolute()))}")


COMMANDS = {"fetch": fetch}
