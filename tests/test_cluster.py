"""Two torchrun agents on this machine stand for two nodes."""

import json
import os
import socket
import subprocess
import sys

import pytest

from dsparity.runner.measure import measure
from dsparity.selection import catalogue

SCENARIO = "zero/stage3-fp32-mlp-torch-adam"


def on_two_nodes(folder, *arguments):
    """Each agent's exit status and output, and the one JSON document that they wrote."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes", "2", "--nproc-per-node", "1"]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{port}", "--local-addr", "127.0.0.1"]
    agents = []
    for node in range(2):
        with (folder / f"{node}.log").open("w") as log:
            command = [*torchrun, "-m", "dsparity", "run", *arguments, "--json", folder / f"{node}.json"]
            agents.append(
                subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
            )
    try:
        statuses = sorted(agent.wait(timeout=900) for agent in agents)
    finally:
        for agent in agents:
            agent.terminate()
    documents = list(folder.glob("*.json"))
    assert len(documents) == 1, [log.read_text() for log in folder.glob("*.log")]
    return statuses, json.loads(documents[0].read_text())["scenarios"]


def test_two_nodes_give_the_parity_and_traffic_of_one(target, tmp_path):
    statuses, (too_wide, spread) = on_two_nodes(tmp_path, "-k", "zero/stage2-fp32-mlp-4ranks", "-k", SCENARIO)
    alone = measure(catalogue()[SCENARIO], target).model_dump(mode="json")

    assert (statuses, spread["status"], too_wide["status"]) == ([0, 0], "pass", "skip")
    assert (spread["provenance"]["placement"]["nodes"], alone["provenance"]["placement"]["nodes"]) == (2, 1)
    for name in ("max_diffs", "traffic", "traffic_bytes", "traffic_calls"):
        assert spread["metrics"][name] == alone["metrics"][name]


@pytest.mark.slow
def test_a_crash_on_the_other_node_is_reported_and_the_run_goes_on(copy, tmp_path):
    root = copy.turn_on("crash", stage=1).root

    statuses, (crashed, later) = on_two_nodes(tmp_path, "--deepspeed", root, "-k", "zero/stage[13]-fp32-mlp-torch-adam")

    assert statuses == [1, 1]
    assert crashed["reason"].startswith("crash: rank 1 raised ZeroDivisionError: division by zero (at deepspeed/")
    assert later["status"] == "pass"
