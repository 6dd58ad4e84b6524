"""A sample of the standard suite, untimed: against the last release of dsparity, and with its lines traced."""

import json
import random
from pathlib import Path

from dsparity.processes.leftovers import temporary_folder
from dsparity.runner.plan import build_wait
from dsparity.selection import select
from dsparity.versions.git import git
from trials.cost import commands
from trials.cost.row import Row

_RELEASE = "3216723"
_GAIN, _TRACING = 3.0, 1.05


def measure(reduced: bool) -> list[Row]:
    """Without native ops, whose builds the two do not share. The time starts at the first result, past the imports."""
    with temporary_folder() as folder:
        git("clone", "--quiet", "--no-checkout", Path(__file__).parents[2], folder / "older")
        git("-C", folder / "older", "checkout", "--quiet", _RELEASE)
        older = {"PYTHONPATH": str(folder / "older" / "harness"), "DSPARITY_CACHE": str(folder / "cache")}
        commands.timed(["list", "--suite", "standard", "--json", "listed.json"], folder, older)
        theirs = {one["id"] for one in json.loads((folder / "listed.json").read_text())["scenarios"]}
        plain = (one for one in select("standard") if not (any(build_wait(one)) or one.gpu_branches))
        shared = [one.id for one in plain if one.id in theirs and not one.cuda_only]
        sample = [f"-k{name}" for name in random.Random(0).sample(shared, 4 if reduced else 40)]

        def run(*more: str, env: dict[str, str] | None = None) -> tuple[float, dict[str, str]]:
            done = commands.timed(["run", "--untimed", "--json", "run.json", *sample, *more], folder, env)
            records = json.loads((folder / "run.json").read_text())["scenarios"]
            return done.until(f"[{len(sample)}/") - done.until("[1/"), {one["id"]: one["status"] for one in records}

        (before, were), (now, are), (traced, _) = run(env=older), run(), run("--coverage")
    changed = [f"{name} went from {was} to {are[name]}" for name, was in were.items() if was != are[name]]
    return [
        Row(
            f"{len(sample)} scenarios of the standard suite, untimed, against {_RELEASE}",
            f"{_GAIN:g} times as fast",
            f"{before / now:.2f} ({now:.0f} s, {before:.0f} s); {', '.join(changed) or 'no status changed'}",
            before >= _GAIN * now and not changed,
        ),
        Row(
            "the same with lines traced",
            f"{_TRACING - 1:.0%} more",
            f"{traced / now - 1:.0%}",
            traced <= _TRACING * now,
        ),
    ]
