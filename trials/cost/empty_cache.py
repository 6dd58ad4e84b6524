"""What a new user waits for, after installation."""

import os
import subprocess
import sys
import time
from pathlib import Path

from dsparity.processes.leftovers import temporary_folder
from trials.cost.row import Row, seconds

_MOST_IMPORTS = 3
_SOONEST = "zero/stage3-fp32-mlp-torch-adam"


def measure(reduced: bool) -> list[Row]:
    importing = [sys.executable, "-c", "import deepspeed"]
    bare = min(seconds(lambda: subprocess.run(importing, capture_output=True, check=True)) for _ in range(3))
    track = ["track", "--repo", "releases", "HEAD~2..HEAD", *(["-k", _SOONEST] if reduced else [])]
    with temporary_folder() as one, temporary_folder() as other:
        firsts = {"dsparity run": _first_and_whole(["run", "-k", _SOONEST], one)[0]}
        firsts["make run"], whole = _first_and_whole(track, other)
    rows = [
        Row(
            f"the first result of `{command}` on an empty cache, against `import deepspeed`",
            f"at most {_MOST_IMPORTS}x",
            f"{first / bare:.1f}x ({first:.1f} s, {bare:.1f} s)",
            first <= _MOST_IMPORTS * bare,
        )
        for command, first in firsts.items()
    ]
    return [
        *rows,
        Row("all of that `make run`, against the same", "none", f"{whole / bare:.0f}x ({whole:.0f} s)", True),
    ]


def _first_and_whole(arguments: list[str], folder: Path) -> tuple[float, float]:
    command, env = (
        [sys.executable, "-m", "dsparity", *arguments],
        os.environ | {"DSPARITY_CACHE": str(folder / "cache")},
    )
    started = time.monotonic()
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        results = [time.monotonic() - started for line in process.stderr if line.startswith(b"[")]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return results[0], time.monotonic() - started
