"""One selection through stock `asv run`, against `dsparity run`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from dsparity.processes.leftovers import temporary_folder
from dsparity.selection import select
from dsparity.versions import specs
from trials import PINNED
from trials.cost.row import Row, seconds

_MOST = 1.25


def measure(reduced: bool) -> list[Row]:
    """Without the scenarios that compile, whose length would hide what asv adds."""
    ids = [one.id for one in select("quick") if not (one.workload.compiles or one.cuda_only or one.gpu_branches)][
        : 2 if reduced else None
    ]
    specs.resolve(PINNED, None)
    direct, through_asv = [], []
    for _ in range(1 if reduced else 2):  # the first may have native ops to build
        with temporary_folder() as out:
            direct.append(seconds(lambda: _dsparity_run(ids, out)))
            through_asv.append(seconds(lambda: _asv_run(ids, out)))
            records = [json.loads(file.read_text()) for file in out.rglob("*.record")]
            assert _statuses(records) == _statuses(json.loads((out / "run.json").read_text())["scenarios"])
    ratio = min(through_asv) / min(direct)
    what = f"{len(ids)} scenarios through `asv run`, against `dsparity run`"
    return [
        Row(what, f"at most {_MOST}x", f"{ratio:.2f}x ({min(through_asv):.1f} s, {min(direct):.1f} s)", ratio <= _MOST)
    ]


def _dsparity_run(ids: list[str], out: Path) -> None:
    _call(["dsparity", "run", "--deepspeed", PINNED, "--json", "run.json", *(f"-k{name}" for name in ids)], out)


def _asv_run(ids: list[str], out: Path) -> None:
    from dsparity.asv_plugin import driver  # the trial of memory does without asv

    with driver.workplace(out, {}) as folder:
        _call(
            ["asv", "run", "--no-pull", f"v{PINNED}^!", *(f"--bench={re.escape(repr(name))}" for name in ids)], folder
        )


def _call(arguments: list[str], folder: Path) -> None:
    env = os.environ | {"DSPARITY_REPO": "releases", "DSPARITY_SUITE": "quick"}
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def _statuses(records: list[dict[str, str]]) -> dict[str, str]:
    return {record["id"]: record["status"] for record in records}
