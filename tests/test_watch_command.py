"""`dsparity watch` and `dsparity.watch()`, around whole jobs."""

import json
import signal
import socket
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from commands import DSPARITY, dsparity, eventually, run

SCRIPT = Path(__file__).parent / "data" / "scripts" / "bare.py"
ON_CPU = {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ON_CPU.items():
        monkeypatch.setenv(name, value)


def written(name):
    return json.loads(Path(name).read_text())


def test_a_finding_and_a_crash_are_told_and_the_job_goes_on_between():
    done = dsparity("watch", "--json", "w.json", "--", sys.executable, SCRIPT, "unfreezes", "raises")
    assert (done.returncode, "the job has ended" in done.stdout) == (1, True), done.stderr
    assert "dsparity: fail: step 3, engine 1, rank 0: update of 0.weight is missing" in done.stderr
    result = written("w.json")
    assert result["engines"][0]["checked"] == [1, 2, 3, 4, 5, 8]
    assert "deepspeed/runtime/engine.py:" in result["findings"][1]["raised_at"]
    assert result["findings"][1]["message"].endswith("engine.backward(None)")


def test_one_line_in_a_script_does_the_same():
    done = run([sys.executable, SCRIPT, "calls"])
    assert done.returncode == 0, done.stderr
    assert "dsparity: pass: all holds" in done.stderr
    assert written("called.json")["engines"][0]["checked"] == [1, 2, 3, 4, 5, 7]


def test_a_job_with_no_engine_is_no_pass_and_keeps_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('the usual one')")
    done = dsparity(
        "watch",
        "--",
        sys.executable,
        "-c",
        "import sys; assert 'torch' not in sys.modules",
        PYTHONPATH=f"{tmp_path}:{Path(__file__).parents[1] / 'harness'}",
    )
    assert (done.returncode, done.stdout.count("the usual one")) == (2, 2)
    assert "no verdict: no engine with an optimizer was seen" in done.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "give the command that starts your job"),
        (["--", "no-such-launcher"], "cannot run no-such-launcher: No such file"),
        (["--json", SCRIPT, "--", "python", SCRIPT], "--json would overwrite"),
        (["--every", "0", "--", "true"], "--every"),
        (["--", "false"], "the job exited with 1"),
    ],
)
def test_bad_input_is_named(words, said):
    done = dsparity("watch", *words)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


def test_a_schedulers_signal_reaches_the_job():
    script = "trap 'exit 7' TERM; touch ready; while sleep 0.1; do :; done"
    with subprocess.Popen([*DSPARITY, "watch", "--", "sh", "-c", script], stderr=subprocess.PIPE, text=True) as watch:
        eventually(Path("ready").exists)
        watch.send_signal(signal.SIGTERM)
        assert "the job exited with 7" in watch.communicate()[1]


@pytest.mark.slow
def test_two_nodes_each_get_the_verdict():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    nodes = [
        subprocess.Popen([*DSPARITY, "watch", "--json", f"{node}.json", "--", *launch, f"--node-rank={node}", SCRIPT])
        for node in range(2)
    ]
    assert [node.wait() for node in nodes] == [0, 0]
    assert written("0.json") == written("1.json")


@pytest.mark.slow
def test_an_environment_with_only_an_old_deepspeed_and_transformers_4(tmp_path):
    venv.create(tmp_path / "own", symlinks=True)
    python, here = tmp_path / "own" / "bin" / "python", Path(sysconfig.get_path("purelib"))
    packages = next(tmp_path.glob("own/lib/*/site-packages"))
    for borrowed in (*here.glob("torch*"), here / "functorch", *here.glob("nvidia"), *here.glob("triton*")):
        (packages / borrowed.name).symlink_to(borrowed)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    for wanted in (
        ["setuptools", "wheel", "numpy", "psutil", "py-cpuinfo", "pydantic", "torch"],
        ["--no-build-isolation", "deepspeed==0.18.4", "transformers==4.49.0"],
    ):
        done = run([*install, *wanted], PYTHONPATH="")
        assert done.returncode == 0, done.stderr
    assert run([python, "-c", "import dsparity"], PYTHONPATH="").returncode == 1
    launch = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = dsparity("watch", "--json", "w.json", "--", *launch, SCRIPT, "transformers")
    assert done.returncode == 0, done.stderr
    assert written("w.json")["engines"][0]["deepspeed"] == "0.18.4"
