"""Keeps a command's `--json` up to date while it runs, so that even a kill loses little."""

import time
from collections.abc import Callable
from pathlib import Path

from dsparity.cli import options
from dsparity.schemas.base import Data

#: Writing may take one part in so many of the run's time.
_PARTS = 50


class Drafts:
    def __init__(self, file: Path | None) -> None:
        # A pipe or a device would get every draft, one after the other.
        self._file = file if file and not file.is_symlink() and (file.is_file() or not file.exists()) else None
        self._due = 0.0

    def offer(self, document: Callable[[], Data]) -> None:
        if self._file and (started := time.monotonic()) >= self._due:
            self.write(document())
            self._due = started + _PARTS * (time.monotonic() - started)

    def write(self, document: Data) -> None:
        options.write_json(self._file, document)
