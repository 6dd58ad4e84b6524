"""What differs among GPU hosts, as far as it can be tried without one."""

import json
import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from commands import CHECKOUT, dsparity, eventually, run
from dsparity.analysis.comparison import compare
from dsparity.catalogue.training import of_traits
from dsparity.doctor import gpu
from dsparity.meters import nccl_log, traffic
from dsparity.processes import placement
from dsparity.processes.job import Process
from dsparity.runner.blame import blame
from dsparity.runner.launcher import open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.errors import Incompatible
from dsparity.schemas.measurement import Memory
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue, select
from dsparity.versions import cuda_toolkit, marks, native_ops, specs
from trials.gpu import emulation, meters, parts

CHEAP = "zero/stage0-fp32-mlp-torch-adam"
MIG = "MIG-0a1b2c3d-0000-0000-0000-000000000000"


@pytest.mark.parametrize(
    ("flags", "header", "refused"),
    [
        (["-O3", "-std=c++17"], "#error C++20 or later compatible compiler is required to use ATen.", True),
        (["-O3"], "#error C++20 or later compatible compiler is required to use ATen.", False),
        (["-std=c++17"], "#error C++17 or later compatible compiler is required to use ATen.", False),
    ],
)
def test_a_standard_that_torchs_headers_refuse_is_no_fault_of_deepspeeds(tmp_path, flags, header, refused):
    (tmp_path / "ATen").mkdir()
    (tmp_path / "ATen" / "ATen.h").write_text(header)
    if refused:
        with pytest.raises(Incompatible, match=r"as C\+\+17, and this torch needs C\+\+20"):
            native_ops.require_standard(flags, tmp_path)
    else:
        assert native_ops.require_standard(flags, tmp_path) is None


def test_the_toolkit_is_where_nvcc_says_and_torchs_wheels_fill_its_gaps(tmp_path, monkeypatch):
    real, wheel = tmp_path / "cuda-13.0" / "bin" / "nvcc", tmp_path / "site" / "nvidia" / "cu13"
    for file in (real, tmp_path / "bin" / "nvcc", wheel / "include" / "curand.h", wheel / "lib" / "libcurand.so.10"):
        file.parent.mkdir(parents=True)
        file.write_text(f"#!/bin/sh\necho '#$ TOP={real.parent}/..' >&2")
        file.chmod(0o755)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setattr(cuda_toolkit.cpp_extension, "CUDA_HOME", None)
    for name, value in {"CUDA_HOME": tmp_path, "CPLUS_INCLUDE_PATH": "mine", "LIBRARY_PATH": ""}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("DSPARITY_CACHE", str(tmp_path))
    cuda_toolkit.complete()
    assert Path(cuda_toolkit.cpp_extension.CUDA_HOME) == tmp_path / "cuda-13.0"
    assert os.environ["CPLUS_INCLUDE_PATH"] == f"mine:{wheel}/include"
    assert Path(os.environ["LIBRARY_PATH"], "libcurand.so").resolve() == wheel / "lib" / "libcurand.so.10"


@pytest.mark.parametrize("name", [CHEAP, "training/stage2-resume"])
def test_the_reference_judges_alike_when_it_must_wait_for_the_gpu(target, name):
    exclusive = target.replace(launcher=target.launcher.replace(exclusive=True))
    beside, afterwards = (measure(catalogue()[name], one, timed=False) for one in (target, exclusive))
    assert (afterwards.status, afterwards.margins) == ("pass", beside.margins)


def test_ranks_are_not_sent_to_share_a_gpu_that_takes_one_process(target):
    launcher = target.launcher.replace(
        exclusive=True, gpus=("H100",), settings=target.launcher.settings.replace(device="cuda")
    )
    record = measure(catalogue()[CHEAP], target.replace(launcher=launcher))
    assert (record.status, record.settled, "Exclusive-Process" in record.reason) == ("skip", False, True)
    modes = [(False, True), (True, False), (True, True)]
    assert [gpu.compute_mode(*mode).status for mode in modes] == ["ok", "warn", "error"]


def test_only_ranks_are_told_of_a_mig_instance(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", MIG)
    assert placement.parent_environment()["CUDA_VISIBLE_DEVICES"] == "0"
    assert placement.rank_environment(placement.choose(None, 2, 1), 1, 1)["CUDA_VISIBLE_DEVICES"] == MIG
    assert placement.rank_environment(placement.choose("cpu", 2, 1), 1, 1)["CUDA_VISIBLE_DEVICES"] == ""


def test_a_run_that_was_given_a_gpu_says_so_when_it_goes_to_the_cpu():
    done = dsparity("run", "-k", "zero/*llama1b", CUDA_VISIBLE_DEVICES=MIG, DSPARITY_DEVICE="")
    assert "a GPU that torch cannot use, so scenarios run on the CPU" in done.stderr


def test_ranks_that_share_a_gpu_talk_through_sockets():
    shared, own = (placement.rank_environment(placement.choose(None, 2, gpus), 0, gpus) for gpus in (1, 2))
    assert (shared["NCCL_NET"], "NCCL_NET" in own) == ("Socket", False)


@pytest.mark.parametrize(
    ("version", "ranks", "binds"),
    [("0.17.2", 2, False), ("0.18.2", 1, True), ("0.20.3", 2, True), ("0.20.3", 1, False)],
)
def test_the_group_is_bound_to_its_gpu_where_deepspeed_would_bind_it(version, ranks, binds):
    assert marks.binds_device(specs.resolve(version, None), ranks) == binds


def test_a_subgroup_waits_as_long_as_the_world(launcher):
    env = placement.rank_environment(launcher.place(1), 0, 0)
    outcome = launcher.parent.run([Process(name="rank 0", entry="collectives:timeouts", env=env)], 60)
    assert outcome.values == ([3 * 3600] * 3,), outcome.failure


def test_the_meters_are_held_to_each_other():
    logged = traffic.flows(nccl_log.parse((Path(__file__).parent / "data/nccl/zero2-bf16.log").read_text(), 0))
    assert meters.traffic_differences(logged, logged) == []
    assert "all_gather of bf16: 115,008 bytes in NCCL's log, 0 by" in meters.traffic_differences(logged, logged[1:])[0]
    found = [
        meters.memory_differences(Memory(gpu_bytes=used, gpu_note="", host_bytes=1, reserved_bytes=4 * 2**30))
        for used in (5 * 2**30, 3 * 2**30, 7 * 2**30, None)
    ]
    assert list(map(len, found)) == [0, 1, 1, 1]


def test_the_parts_hold_the_quick_suite_and_all_gpu_scenarios_but_the_largest():
    held = {name for part in parts.parts() if part.name != "asv" for name in part.scenarios}
    wanted = {one.id for one in select("full") if one.quick or one.cuda_only or one.gpu_branches}
    assert wanted - held == {name for name in wanted if "-llama1b" in name}
    assert {"training", "ulysses", "multimodal"} <= {name.partition("/")[0] for name in held - wanted}


def test_the_emulation_is_held_to_a_devices_verdicts_collectives_and_lines(target):
    """The CPU stands for a device that differs from it, and the emulated one for a device that does not."""
    scenario = emulation.scenarios()[0]
    with open_launcher(Settings(device="emulated")) as launcher, open_target(launcher, target.tree) as emulated:
        first, second = (emulation.Seen.of(scenario, emulated) for _ in range(2))
        other = emulation.Seen.of(of_traits(["stage2", "overlap", "bf16"]), emulated)
    assert first.record.metrics.traffic and first.lines["runtime/zero/stage_1_and_2.py"]
    assert [*emulation.of_verdicts(first.record, second.record)] == []
    assert [*emulation.of_collectives(first.record, second.record)] == []
    assert [*emulation.of_lines(first.lines, second.lines, target, {})] == []
    assert [*emulation.of_verdicts(first.record, first.record.replace(status="unjudged"))]
    assert [*emulation.of_collectives(first.record, other.record)]
    branches = emulation.of_lines(emulation.Seen.of(scenario, target).lines, first.lines, target, {})
    assert any("stage_1_and_2.py" in line and line.endswith("only when emulated") for line in branches)


def test_gpu_test_keeps_what_it_has_when_it_is_cut_off(tmp_path):
    archive = tmp_path / "out.tar.gz"
    command = [sys.executable, "-m", "trials.gpu.parts", "1e12", archive, "quick-1"]
    env = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(CHECKOUT)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        eventually(lambda: any("[1/" in log.read_text() for log in tmp_path.glob("*/quick-1/log")), 600)
        process.send_signal(signal.SIGTERM)
        output = process.communicate()[0]
    assert (process.returncode, "CUT OFF quick-1" in output, "not reached: " in output) == (1, True, True), output
    assert "make gpu-test PARTS='quick-1'" in output
    with tarfile.open(archive) as packed:
        assert json.load(packed.extractfile("gpu-test/quick-1/run.json"))["scenarios"][0]["status"] == "pass"


def test_gpu_test_fails_where_there_is_no_gpu(tmp_path):
    command = [sys.executable, "-m", "trials.gpu.parts", "1e12", tmp_path / "out.tar.gz", "training"]
    done = run(command, cwd=CHECKOUT, DSPARITY_DEVICE="cuda", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, "FAILED  training" in done.stdout, "sees no GPU" in done.stdout) == (1, True, True)


def test_an_nvcc_that_deepspeed_refuses_is_a_skip_that_says_what_to_install(target):
    outcome = target.parent.run([Process(name="rank 0", entry="jobs:build_with_another_cuda")], 60)
    stopped = blame(outcome.failure)
    assert (stopped.stop.cause, stopped.settled, "pip install" in stopped.reason) == ("machine", False, True)


def test_code_that_asks_for_cuda_by_name_has_no_verdict_without_it_and_a_comparison_says_so(target, faulty):
    sides = (one.with_settings(device="cpu") for one in (target, faulty("names_cuda")))
    found = compare([catalogue()[CHEAP]], *sides, timed=False)
    assert (found.scenarios[0].status, found.findings, found.exit_code) == ("skip", (), 2)
    assert "needs a CUDA GPU" in found.why_no_verdict and 'device="cuda"' in found.why_no_verdict


@pytest.mark.parametrize("name", ["training/stage3-resume-serial-loading", "training/stage2-resume-local-storage"])
def test_what_goes_by_the_local_rank_is_skipped_where_ranks_share_one(target, monkeypatch, name):
    own = placement.rank_environment
    monkeypatch.setattr(placement, "rank_environment", lambda *given: own(*given) | {"LOCAL_RANK": "0"})
    record = measure(catalogue()[name], target, timed=False)
    assert (record.status, "needs a GPU for each rank" in record.reason) == ("skip", True), record.reason


@pytest.mark.parametrize("traits", ["stage2 autoep fused-gate", "stage2 bf16 accumulation autoep deferred-products"])
def test_autoeps_options_run_on_a_gpu_that_prefers_triton(faulty, traits):
    record = measure(of_traits(traits.split()), faulty("triton_preferred"), timed=False, metered=False)
    assert record.status == "pass", record.reason
