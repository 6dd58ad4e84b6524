"""Whole commands on the clock, with the moment of each line that they tell."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trials.cost.row import seconds


@dataclass(frozen=True)
class Timed:
    seconds: float
    told: list[tuple[float, str]]

    def until(self, words: str) -> float:
        return next(when for when, line in self.told if words in line)


def timed(arguments: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> Timed:
    """A finding is no failure here."""
    command, started = [sys.executable, "-m", "dsparity", *arguments], time.monotonic()
    with subprocess.Popen(
        command, cwd=folder, env={**os.environ, **(env or {})}, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert process.stderr is not None
        told = [(time.monotonic() - started, line.decode(errors="replace")) for line in process.stderr]
    if process.returncode not in (0, 1):
        raise RuntimeError(f"{' '.join(arguments)} failed: {told[-3:]}")
    return Timed(time.monotonic() - started, told)


def bare_import() -> float:
    """The best of three."""
    importing = [sys.executable, "-c", "import deepspeed"]
    return min(seconds(lambda: subprocess.run(importing, capture_output=True, check=True)) for _ in range(3))
