"""A whole record, beside a like case in DeepSpeed's own test harness: two ranks train a small MLP at stage 2 or 3.

The tests are read from `DSPARITY_REPO`, or else GitHub. The first case on each side builds native ops, and is left out.
"""

import os
import subprocess
import sys
from statistics import median
from xml.etree import ElementTree

from dsparity.processes.leftovers import temporary_folder
from dsparity.runner.launcher import open_launcher, open_target
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.versions import specs
from trials.cost.launching import record_seconds
from trials.cost.row import Row

_RELEASE, _GAIN = "v0.19.5", 8
_THEIRS = "unit/v1/zero/test_zero.py::TestZeroToFP32::test_1_param_group"
_OURS = ("zero/stage2-fp32-mlp", "zero/stage3-fp32-mlp")


def measure(reduced: bool) -> list[Row]:
    repository = specs.open_repository(os.environ.get("DSPARITY_REPO") or specs.UPSTREAM)
    tree = specs.tree_at(repository, repository.find(_RELEASE) or "")
    with temporary_folder() as folder:
        tests = repository.run("archive", _RELEASE, "tests/conftest.py", "tests/pytest.ini", "tests/unit/*.py")
        subprocess.run(["tar", "-x", "-C", folder], input=tests, check=True)
        # Their harness takes a machine with one socket for one device, and would skip.
        env = os.environ | {"LOCAL_SIZE": "2", "TORCH_EXTENSIONS_DIR": str(folder / "ops")}
        env["PYTHONPATH"] = str(tree.package.parent)
        command = [sys.executable, "-m", "pytest", "--exitfirst", "--junitxml=times.xml", _THEIRS]
        subprocess.run(command, cwd=folder / "tests", env=env, capture_output=True, check=True)
        cases = ElementTree.parse(folder / "tests" / "times.xml").iter("testcase")
        theirs = median([float(case.attrib["time"]) for case in cases if case.find("skipped") is None][1:])

    with open_launcher(Settings()) as launcher, open_target(launcher, tree) as target:
        scenarios = [catalogue()[name] for name in _OURS] * (1 if reduced else 2)
        record_seconds(scenarios[0], target, timed=False)
        ours = {
            how: median(record_seconds(one, target, timed=timed) for one in scenarios)
            for how, timed in (("untimed", False), ("timed", True))
        }
    return [
        Row(
            f"a scenario, {how}, beside a like case in DeepSpeed's own tests",
            f"{_GAIN} times cheaper",
            f"{theirs / own:.1f} ({own:.1f} s, {theirs:.1f} s)",
            theirs >= _GAIN * own,
        )
        for how, own in ours.items()
    ]
