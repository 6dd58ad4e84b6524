"""Launches with `torchrun`, as one would without a warm parent."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from dsparity.ranks.placement import parent_environment
from dsparity.records.errors import HarnessError
from dsparity.records.scenario import Scenario
from dsparity.runner.launch import Launch
from dsparity.runner.station import Rig


def launch(function: str, scenario: Scenario, rig: Rig) -> Any:
    """Call a function of `cold_rank` on every rank, with the scenario's timing launch. Returns rank 0's answer."""
    placement = rig.station.place(scenario.ranks)
    env = parent_environment() | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    with rig.station.parent.folder() as folder:
        order = Launch(
            workload=scenario.workload,
            phases=("time",),
            placement=placement,
            tree=rig.tree,
            seed=rig.station.settings.seed,
            threads=1,
            folder=folder,
        )
        (folder / "launch.json").write_text(order.model_dump_json())
        torchrun = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        script = [f"--nproc-per-node={placement.ranks}", str(Path(__file__).with_name("cold_rank.py")), function]
        done = subprocess.run(
            [sys.executable, "-m", *torchrun, *script], cwd=folder, env=env, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise HarnessError(f"torchrun failed:\n{done.stderr}")
        return json.loads((folder / "answer.json").read_text())
