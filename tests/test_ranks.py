import contextlib
import functools
import os
import signal
import subprocess
import sys

import pytest

from commands import eventually, is_gone
from dsparity.processes import parent, placement
from dsparity.processes.job import Failure, Process
from dsparity.schemas.errors import HarnessError, UsageError
from measuring import untimed


@pytest.fixture(scope="module")
def warm():
    with parent.start("jobs:nothing", placement.parent_environment()) as warm:
        yield warm


def job(*entries):
    return [
        Process(name=f"rank {rank}", entry=f"jobs:{entry}", payload=payload)
        for rank, (entry, payload) in enumerate(entries)
    ]


def test_every_process_is_fresh(warm):
    assert warm.run(job(("touch", 1), ("touch", 2)), 60).values == ([1], [2])
    assert warm.run(job(("touch", 3)), 60).values == ([3],)


def test_a_rank_that_raises_ends_the_job_with_its_own_error(warm, tmp_path):
    failure = warm.run(job(("sleep_with_a_child", str(tmp_path / "pids")), ("fail", "no good")), 600).failure
    assert (failure.cause, failure.processes, failure.message) == ("exception", ("rank 1",), "ValueError: no good")


@pytest.mark.parametrize(
    ("entry", "payload", "message"),
    [("die", signal.SIGSEGV, "killed by signal 11"), ("leave_quietly", None, "exited with status 0")],
)
def test_a_rank_that_dies_is_a_failure(warm, entry, payload, message):
    failure = warm.run(job((entry, payload)), 60).failure
    assert failure.cause == "exit"
    assert message in failure.message


def test_a_hang_gives_every_stack_and_leaves_no_process(warm, tmp_path):
    files = [tmp_path / "a", tmp_path / "b"]
    failure = warm.run(job(*(("sleep_with_a_child", str(file)) for file in files)), 2).failure
    assert (failure.cause, failure.processes) == ("hang", ("rank 0", "rank 1"))
    assert failure.detail.count("in sleep_with_a_child") == 2
    eventually(lambda: all(is_gone(int(pid)) for file in files for pid in file.read_text().split()))


def test_a_native_build_does_not_count_against_the_deadline(warm):
    notes = []
    assert warm.run(job(("build_slowly", 3)), 2, notes.append).values == ("built",)
    assert notes[0] == "building an op"


def test_a_branch_keeps_its_imports_to_itself(warm):
    with warm.branch("jobs:touch", "imported", 60) as branch:
        assert branch.run(job(("touch", 1)), 60).values == (["imported", 1],)
        assert warm.run(job(("touch", 1)), 60).values == ([1],)


def test_a_branch_that_cannot_import_is_a_result(warm):
    with warm.branch("jobs:die", signal.SIGSEGV, 60) as branch:
        assert isinstance(branch, Failure)
    assert warm.run(job(("touch", 1)), 60).failure is None


def test_a_parent_that_cannot_warm_up_says_why():
    with (
        parent.start("no_such_module:main", placement.parent_environment()) as warm,
        pytest.raises(HarnessError, match="no_such_module"),
    ):
        warm.run(job(("touch", 1)), 60)


def test_ranks_and_scratch_files_go_when_the_caller_is_killed(tmp_path):
    pids = tmp_path / "pids"
    program = f"""
from dsparity.processes import job
from dsparity.processes import parent
from dsparity.processes import placement
with parent.start("jobs:nothing", placement.parent_environment()) as warm:
    print(warm.scratch, flush=True)
    warm.run([job.Process(name="rank 0", entry="jobs:sleep_with_a_child", payload={str(pids)!r})], 600)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as caller:
        scratch = tmp_path / caller.stdout.readline().strip()
        eventually(lambda: pids.exists() and pids.read_text())
        assert scratch.exists()
        caller.kill()
    eventually(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()) and not scratch.exists())


@pytest.mark.parametrize(
    ("device", "gpus", "backend", "shared", "devices"),
    [
        (None, 0, "gloo", False, "0123"),
        ("cpu", 8, "gloo", False, "0123"),
        (None, 8, "nccl", False, "0123"),
        (None, 2, "nccl", True, "0101"),
    ],
)
def test_placement(device, gpus, backend, shared, devices):
    chosen = placement.choose(device, 4, gpus)
    envs = [placement.rank_environment(chosen, rank, gpus) for rank in range(4)]
    assert (chosen.backend, chosen.shared_gpu) == (backend, shared)
    assert "".join(env["LOCAL_RANK"] for env in envs) == devices
    assert len({env.get("NCCL_HOSTID") for env in envs}) == (4 if shared else 1)


def test_cuda_without_a_gpu_is_refused():
    with pytest.raises(UsageError, match="no GPU"):
        placement.choose("cuda", 2, 0)


@pytest.mark.parametrize("victim", ["root", "branch"])
def test_a_warm_parent_that_is_killed_is_started_again(victim):
    def pid_of(warm):
        with contextlib.suppress(parent.ParentDied):  # a job that was sent as it died
            return warm.run(job(("warm_parent", None)), 60).values[0]
        return pid_of(warm)

    with (
        parent.start("jobs:nothing", placement.parent_environment()) as root,
        root.branch("jobs:nothing", 0, 60) as own,
    ):
        for _ in range(2):
            before = pid_of(own)
            os.kill(pid_of(root) if victim == "root" else before, signal.SIGKILL)
            eventually(functools.partial(is_gone, before))
            assert pid_of(own) != before


def test_a_warm_parent_that_cannot_start_is_not_waited_for():
    with parent.start("jobs:absent", placement.parent_environment()) as warm:
        for _ in range(2):
            with pytest.raises(HarnessError, match=r"has died: .*absent"):
                warm.run(job(("touch", 1)), 60)


def test_a_scenario_is_measured_though_its_warm_parent_dies_under_it(faulty, tmp_path):
    record = untimed("zero/stage1-fp32-mlp-torch-adam", faulty(("kills_the_warm_parent", str(tmp_path / "done"))))
    assert (tmp_path / "done").exists() and record.status == "pass", record.reason
