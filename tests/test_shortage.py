"""Running out of disk or memory is the machine's fault, however it shows."""

import json
import shutil
import signal
import sys

import pytest

from commands import DSPARITY, dsparity, run
from dsparity.processes import shortage
from dsparity.processes.job import Failure, Process
from dsparity.runner.blame import blame
from dsparity.storage.files import cache_dir

_JOBS = """
import sys
from dsparity.processes import job, parent, placement
from dsparity.runner.blame import blame
with parent.start("jobs:nothing", placement.parent_environment()) as warm:
    for ending in sys.argv[1:]:
        rank = job.Process(name="rank 0", entry="jobs:fill_the_disk", payload=ending)
        stopped = blame(warm.run([rank], 2 if ending == "hang" else 60).failure)
        print(stopped.stop.cause, stopped.reason)
"""


@pytest.fixture
def small_disk():
    """A command's prefix, under which a folder is a file system of the given size that no other process sees."""
    for options in (["--mount"], ["--mount", "--map-root-user"]):
        if shutil.which("unshare") and run(["unshare", *options, "true"]).returncode == 0:
            script = 'mkdir -p "$0" && mount -t tmpfs -o size="$1" tmpfs "$0" && shift && exec "$@"'
            return lambda folder, size, options=options: ["unshare", *options, "sh", "-c", script, folder, size]
    pytest.skip("this machine allows no mount namespace")


def test_a_full_disk_is_an_error_however_the_rank_takes_it(small_disk, tmp_path):
    endings = ["raise", "segfault", "hang", "finish"]
    done = run([*small_disk(tmp_path, "4m"), sys.executable, "-c", _JOBS, *endings], DSPARITY_CACHE=tmp_path)
    assert [line.partition(" in ")[0] for line in done.stdout.splitlines()] == ["error out of disk space"] * 4, done


@pytest.mark.slow
def test_track_stores_a_full_disk_as_an_error_and_measures_again_once_there_is_room(small_disk, tmp_path):
    track = ["track", "0.20.3", "-k", "zero/stage0-fp32-mlp-torch-adam"]
    full = run([*small_disk(cache_dir("scratch"), "1100k"), *DSPARITY, *track], cwd=tmp_path)
    (file,) = tmp_path.rglob("*.record")
    record = json.loads(file.read_text())
    assert (full.returncode, record["status"], record["settled"], record["faults"]) == (2, "error", False, [])
    assert record["reason"].startswith("out of disk space")

    assert dsparity(*track, cwd=tmp_path).returncode == 0
    assert json.loads(file.read_text())["status"] == "pass"


@pytest.mark.parametrize(("ending", "words"), [("wrapped", "can't allocate memory"), ("abort", "std::bad_alloc")])
def test_running_out_of_memory_is_an_error_even_in_disguise(launcher, ending, words):
    failure = launcher.parent.run([Process(name="rank 0", entry="jobs:exhaust_memory", payload=ending)], 60).failure
    stopped = blame(failure)
    assert (stopped.stop.cause, stopped.fault) == ("error", None)
    assert words in stopped.reason


def test_a_killed_rank_is_named_though_its_peer_complains_first(launcher):
    ranks = [
        Process(name="rank 0", entry="jobs:lose_peer"),
        Process(name="rank 1", entry="jobs:die_slowly", payload=signal.SIGKILL),
    ]
    stopped = blame(launcher.parent.run(ranks, 60).failure)
    assert (stopped.stop.cause, stopped.reason) == ("error", "rank 1: killed by signal 9 (Killed)")


def test_source_that_speaks_of_memory_does_not_excuse_a_crash():
    detail = 'Traceback (most recent call last):\n  File "engine.py"\n    warn("out of memory", x)\nNameError: x'
    failure = Failure(
        cause="exception", processes=("rank 0",), message="NameError: x", detail=detail, packages=("deepspeed",)
    )
    assert blame(failure).fault.kind == "crash"


@pytest.mark.parametrize(
    ("kills", "stalled", "words"), [(3, 0.5, None), (4, 0.0, "the kernel killed"), (3, 61.2, "stood waiting")]
)
def test_the_kernels_own_account_of_memory(tmp_path, monkeypatch, kills, stalled, words):
    """On copies of its files, since a test must not starve the machine."""
    monkeypatch.setattr(shortage, "_COUNTERS", tmp_path / "vmstat")
    monkeypatch.setattr(shortage, "_PRESSURE", tmp_path / "pressure")
    (tmp_path / "vmstat").write_text(f"drop_slab 0\noom_kill {kills}\nnuma_pte_updates 0\n")
    (tmp_path / "pressure").write_text(f"some avg10={stalled:.2f} avg60=0.00 avg300=0.00 total=1\nfull avg10=0.00\n")
    found = shortage.of_memory(kills_before=3)
    assert words in found if words else found is None
