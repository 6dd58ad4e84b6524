"""The whole `check` command on a warm cache, against one cold `torchrun` of the same training."""

import functools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from dsparity.configs import fitting, given
from dsparity.runner.launcher import open_launcher, open_target
from dsparity.schemas.settings import Settings
from dsparity.versions import specs
from trials.cost import cold
from trials.cost.row import Row, seconds

_MOST = 3.0
_CONFIG = {"zero_optimization": {"stage": 2}, "bf16": {"enabled": True}, "gradient_accumulation_steps": 4}


def measure(reduced: bool) -> list[Row]:
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        open_launcher(Settings()) as launcher,
        open_target(launcher, specs.resolve(None, None)) as target,
    ):
        file = Path(folder, "config.json")
        file.write_text(json.dumps(_CONFIG))
        for loop in ("engine", "trainer"):
            scenario = fitting.fit(given.load(file, {}), "check/config", None, fitting.Conditions(loop=loop)).scenario
            command = [sys.executable, "-m", "dsparity", "check", str(file), "--loop", loop]
            check = functools.partial(subprocess.run, command, capture_output=True, check=True)
            launch = functools.partial(cold.launch, "job", scenario, target)
            rounds = [(seconds(check), seconds(launch)) for _ in range(1 if reduced else 3)]
            checked, launched = map(statistics.median, zip(*rounds, strict=True))
            measured = f"{checked / launched:.1f}x ({checked:.1f} s, {launched:.1f} s)"
            what = f"`check --loop {loop}`, against a cold `torchrun`"
            rows.append(Row(what, f"at most {_MOST:g}x", measured, checked <= _MOST * launched))
    return rows
