"""The doctor on this machine, and its decisions about GPUs on facts that the tests make up."""

import errno
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from commands import DSPARITY, dsparity, run
from dsparity.doctor import collective, driver, gpu, host
from dsparity.doctor.checkup import GIB
from dsparity.doctor.driver import Driver, Gpu
from dsparity.processes.job import Failure, Outcome
from dsparity.schemas.errors import Unequipped
from dsparity.schemas.provenance import Placement
from dsparity.selection import select
from dsparity.training.features.zero import swapping

IDLE = Gpu(index=0, uuid="GPU-aa", name="H100", used_bytes=GIB // 2, busy_percent=0, processes={})
NEW = Driver(version="580.65", cuda=(13, 0), gpus=(IDLE,))
OLD = NEW.replace(version="550.54", cuda=(12, 4))


def test_without_a_compiler_it_says_what_is_skipped_and_how_to_fix_it(tmp_path):
    done = dsparity("doctor", "--json", tmp_path / "doctor.json", CXX="absent-c++")
    assert done.returncode == 0, done.stdout + done.stderr
    document = json.loads((tmp_path / "doctor.json").read_text())
    checks = {check["name"]: check for check in document["checks"]}
    assert {"libaio", "locked memory", "shared memory", "disk", "DeepSpeed"} <= checks.keys()
    assert checks["collective"]["found"] == "an all-reduce between 2 ranks over gloo is right"
    assert (checks["compiler"]["status"], checks["compiler"]["mend"]) == ("warn", "install g++ (apt install g++)")
    assert all(check["mend"] for check in checks.values() if check["status"] != "ok")

    forecasts = {one["id"]: one for one in document["scenarios"]}
    assert list(forecasts) == [scenario.id for scenario in select("full")]
    assert forecasts["zero/stage0-fp32-mlp-torch-adam"]["runs"]
    assert "absent-c++ was not found" in forecasts["zero/stage0-fp32-mlp"]["reason"]
    assert forecasts["zero/stage2-bf16-llama100m"]["reason"] == "needs a CUDA GPU"
    assert f"{sum(one['runs'] for one in forecasts.values())} of {len(forecasts)} scenarios will run" in done.stdout


def test_a_missing_gpu_that_was_asked_for_and_a_broken_deepspeed_are_both_explained(tmp_path):
    (tmp_path / "deepspeed" / "runtime").mkdir(parents=True)
    (tmp_path / "deepspeed" / "__init__.py").write_text("raise ImportError('[bold]planted')")
    (tmp_path / "version.txt").write_text("0.1")
    done = dsparity("doctor", "--device", "cuda", "--deepspeed", tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert re.search(r"^error +driver .*\n +to fix: ", done.stdout, re.MULTILINE)
    assert re.search(r"^error +DeepSpeed .*ImportError: \[bold\]planted", done.stdout, re.MULTILINE)
    assert "No scenario will run" in done.stdout


def test_an_unusable_cache_is_an_error_of_the_disk(tmp_path):
    (tmp_path / "file").touch()
    done = dsparity("doctor", DSPARITY_CACHE=tmp_path / "file")
    assert done.returncode == 2
    assert re.search(r"^error +disk .*\n +to fix: set DSPARITY_CACHE", done.stdout, re.MULTILINE)


def test_its_help_does_not_import_torch():
    done = run([sys.executable, "-X", "importtime", *DSPARITY[1:], "doctor", "--help"])
    assert "how to fix" in done.stdout
    assert not re.search(r"\| +(torch|deepspeed|transformers)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("found", "torch_cuda", "fix"),
    [
        ("Driver Not Loaded", "13.0", "--gpus all"),
        (NEW.replace(gpus=()), "13.0", "--gpus all"),
        (NEW, None, "install a CUDA build of torch"),
        (OLD, "13.0", "update the driver, or install a torch built for CUDA 12"),
        (OLD, "12.8", "CUDA_VISIBLE_DEVICES"),  # an older minor version is not the cause
    ],
)
def test_why_torch_has_no_gpu(found, torch_cuda, fix):
    checks = [gpu.driver_against_cuda(found, torch_cuda, (), required) for required in (False, True)]
    assert [check.status for check in checks] == ["warn", "error"]
    assert fix in checks[0].fix


def test_an_old_driver_is_fine_where_torch_works_as_with_forward_compatibility():
    check = gpu.driver_against_cuda(OLD, "13.0", ("H100", "H100"), required=True)
    assert (check.status, check.found) == ("ok", "driver 550.54 (CUDA 12.4) runs torch's CUDA 13.0 on 2 x H100")


@pytest.mark.parametrize(("release", "status"), [("13.0", "ok"), ("13.1", "warn"), ("12.9", "warn"), ("", "error")])
def test_nvcc_against_torch(tmp_path, monkeypatch, release, status):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvcc").write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V1.2.88'")
    (tmp_path / "bin" / "nvcc").chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert gpu.nvcc("13.0").status == status


def test_the_nvcc_of_torchs_cuda_is_taken_over_the_machines_own(tmp_path, monkeypatch):
    own, wheel = tmp_path / "bin" / "nvcc", tmp_path / "site" / "nvidia" / "cu13" / "bin" / "nvcc"
    for file, release in ((own, "12.4"), (wheel, "13.0")):
        file.parent.mkdir(parents=True)
        file.write_text(f"#!/bin/sh\necho 'release {release}, V1'")
        file.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert [gpu.nvcc(cuda).found.split()[0] for cuda in ("13.0", "13.2", "12.8")] == [str(wheel), str(wheel), str(own)]


def test_no_nvcc(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    check = gpu.nvcc("13.0")
    assert (check.status, check.found) == ("warn", "needs nvcc")


@pytest.mark.parametrize(
    ("processes", "status"), [({7: GIB}, "ok"), ({90_007: GIB}, "warn"), ({7: None}, "warn"), (None, "warn")]
)
def test_whether_nvml_lists_our_pid(processes, status):
    assert gpu.own_process(NEW.replace(gpus=[IDLE.replace(processes=processes)]), 7).status == status


@pytest.mark.parametrize(
    ("use", "words"),
    [
        ({"processes": {41: GIB}}, "GPU 1 runs pid 41"),
        ({"used_bytes": 30 * GIB}, "GPU 1 has 30.0 GiB in use"),
        ({"busy_percent": 80}, "GPU 1 is 80% busy"),
        ({"processes": None, "used_bytes": None}, "does not say"),
    ],
)
def test_others_count_only_on_the_gpus_that_torch_sees(use, words):
    found = NEW.replace(gpus=[IDLE, IDLE.replace(index=1, uuid="GPU-bb", **use)])
    assert gpu.other_processes(found, ["aa"]).status == "ok"
    check = gpu.other_processes(found, ["bb"])
    assert check.status == "warn"
    assert words in check.found


def test_reading_nvml_survives_a_refused_field(monkeypatch):
    def refuse(_handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)

    answers = {
        "nvmlInit": lambda: None,
        "nvmlSystemGetCudaDriverVersion": lambda: 12040,
        "nvmlSystemGetDriverVersion": lambda: "550.54",
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda _: "GPU-aa",
        "nvmlDeviceGetName": lambda _: "H100",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(used=GIB // 2),
        "nvmlDeviceGetUtilizationRates": refuse,
        "nvmlDeviceGetComputeRunningProcesses": lambda _: [SimpleNamespace(pid=7, usedGpuMemory=5)],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    found = driver.read()
    assert found == OLD.replace(gpus=[IDLE.replace(busy_percent=None, processes={7: 5})])
    # A rank sends it as JSON, whose keys are text.
    sent = json.dumps(collective.Answer(correct=True, pid=7, nvml=found).model_dump(mode="json"))
    assert collective.Answer.model_validate(json.loads(sent)).nvml == found


def test_a_collective_that_hangs_is_wrong_or_shares_a_gpu():
    nccl = Placement(device="cuda", backend="nccl", ranks=2)
    right, wrong = {"correct": True, "pid": 1}, {"correct": False, "pid": 2}
    hang = Failure(cause="hang", processes=("rank 0", "rank 1"), message="did not finish in 90 s")
    check = collective.judge(Outcome(failure=hang), nccl)
    assert (check.status, "NCCL_P2P_DISABLE" in check.fix) == ("error", True)
    assert collective.judge(Outcome(values=(right, wrong)), nccl).status == "error"
    assert collective.judge(Outcome(values=(right, right)), nccl.replace(shared_gpu=True)).status == "warn"


def test_dockers_default_shared_memory_troubles_only_nccl():
    assert [host.shared_memory(64 * 2**20, uses_nccl).status for uses_nccl in (True, False)] == ["warn", "ok"]


def test_a_seccomp_profile_that_refuses_the_wait_for_io():
    library = SimpleNamespace(io_setup=lambda *_: 0, io_pgetevents=lambda *_: -errno.EPERM, io_destroy=lambda _: 0)
    with pytest.raises(Unequipped, match=r"needs io_pgetevents.*seccomp"):
        swapping.try_calls(library)


def test_disk():
    assert [host.disk(Path(), free * GIB).status for free in (0, 5, 50)] == ["error", "warn", "ok"]


def test_locked_memory_under_a_low_limit():
    script = """
import os, resource
from dsparity.doctor import host
resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
if os.getuid() == 0:
    os.setuid(4242)
print(host.locked_memory().model_dump_json())
"""
    check = json.loads(run([sys.executable, "-c", script]).stdout)
    assert check["status"] == "warn"
    assert "the limit is 0.0625 MiB" in check["found"]
