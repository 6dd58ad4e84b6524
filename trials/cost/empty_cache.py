"""What a new user waits for in `make run`, after installation. It leaves the dashboard in dsparity-out/first-run."""

import shlex
import shutil
import subprocess
from pathlib import Path

from dsparity.processes.leftovers import temporary_folder
from trials.cost import commands
from trials.cost.row import Row

_CHECKOUT = Path(__file__).parents[2]
_OUT = _CHECKOUT / "dsparity-out" / "first-run"
#: What is awaited, the words that tell of it, and how many bare imports it may take.
_MOMENTS = (("the first result", "[1/", 5), ("the first dashboard", "The dashboard has", 25))


def measure(reduced: bool) -> list[Row]:
    recipe = subprocess.run(["make", "--dry-run", "--silent", "run"], cwd=_CHECKOUT, capture_output=True, check=True)
    track = shlex.split(recipe.stdout.decode().splitlines()[-1])[1:]
    bare = commands.bare_import()
    shutil.rmtree(_OUT, ignore_errors=True)
    with temporary_folder() as folder:
        words = [*track, "--out", str(_OUT), *(["--shard", "1/4"] if reduced else [])]
        run = commands.timed(words, folder, {"DSPARITY_CACHE": str(folder / "cache")})
    rows = [
        Row(
            f"{what} of `make run` on an empty cache, in bare imports of DeepSpeed",
            f"at most {most}",
            f"{run.until(told) / bare:.1f} ({run.until(told):.0f} s, {bare:.1f} s)",
            run.until(told) <= most * bare,
        )
        for what, told, most in _MOMENTS
    ]
    return [*rows, Row("all of that `make run`", "none", f"{run.seconds:.0f} s", True)]
