import os
import sys
from types import SimpleNamespace

import pynvml
import pytest
import torch

from commands import run
from dsparity.meters import live_tensors, memory, nvml

MIB = 2**20


@pytest.fixture
def gpu(monkeypatch):
    """NVML's answers for one GPU. No machine that runs these tests need have one."""
    gpu = SimpleNamespace(used=0, processes={}, refuses=None)

    def processes(_handle):
        if gpu.refuses:
            raise pynvml.NVMLError(gpu.refuses)
        return [SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in gpu.processes.items()]

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", {"GPU-abc": "handle"}.__getitem__)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", lambda _: "GPU-abc")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", processes)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: SimpleNamespace(used=gpu.used))
    return gpu


def test_nvml_that_is_absent_or_lacks_the_gpu_gives_null_and_a_reason():
    meter = nvml.GpuMemory("00000000-0000-0000-0000-000000000000", {}, 1)
    meter.poll()
    assert meter.peak is None
    assert meter.note.startswith("NVML: ")


def test_the_peak_is_this_processs_own(gpu):
    gpu.processes = {os.getpid(): 5, 1: 900}
    meter = nvml.GpuMemory("abc", {"GPU-abc": 0}, 1)
    for gpu.processes[os.getpid()] in (10, 30, 20):
        meter.poll()
    assert (meter.peak, meter.note) == (30, "NVML's figure for this process")


@pytest.mark.parametrize("listing", [{1: 900}, {os.getpid(): None}, {}])
def test_in_a_container_the_devices_use_above_idle_stands_in(gpu, listing):
    gpu.processes, gpu.used = listing, 700
    meter = nvml.GpuMemory("abc", {"GPU-abc": 100}, 2)
    meter.poll()
    assert meter.peak == 300
    assert "above idle" in meter.note


def test_nvml_that_fails_midway_gives_null_and_not_a_low_peak(gpu):
    gpu.processes = {os.getpid(): 5}
    meter = nvml.GpuMemory("abc", {}, 1)
    meter.poll()
    gpu.refuses = pynvml.NVML_ERROR_GPU_IS_LOST
    meter.poll()
    assert (meter.peak, meter.note) == (None, "NVML: GPU is lost")


def test_live_tensors_counts_what_lasts_and_what_passes():
    floor = live_tensors.peak_bytes(lambda: None)
    lasting = torch.empty(3 * MIB, dtype=torch.uint8)
    state = [torch.empty(MIB, dtype=torch.uint8)]

    def two_steps():
        for _ in range(2):
            passing = torch.empty(5 * MIB, dtype=torch.uint8)
            state[0] = torch.empty(MIB, dtype=torch.uint8)  # the old and the new coexist for a moment
            del passing

    assert live_tensors.peak_bytes(two_steps) - floor == lasting.numel() + 7 * MIB


def test_the_host_peak_sees_a_brief_allocation():
    cpu = torch.device("cpu")
    quiet = memory.measure(lambda: None, cpu, {}, 1)
    busy = memory.measure(lambda: torch.ones(200 * MIB, dtype=torch.uint8), cpu, {}, 1)
    assert busy.host_bytes - quiet.host_bytes > 190 * MIB
    assert busy.gpu_bytes is None


STARVED = """
import os, torch, torch.distributed as dist
from dsparity.meters import dispatcher, lending, live_tensors

lending.enabled = True
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
before = set(os.listdir("/proc/self/task"))
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
for thread in set(os.listdir("/proc/self/task")) - before:
    os.sched_setscheduler(int(thread), os.SCHED_IDLE, os.sched_param(0))

def step():
    for _ in range(4):
        dist.all_reduce(torch.ones(256))
        dist.reduce_scatter_tensor(torch.empty(256), torch.ones(256))

peaks, states = {live_tensors.peak_bytes(step) for _ in range(5)}, set()
with dispatcher.counting():
    for _ in range(5):
        dist.all_reduce(torch.ones(256))
        states.add(live_tensors.bytes_now())
    handle = dist.all_reduce(torch.ones(256), async_op=True)
    print(peaks, states, live_tensors.bytes_now(), handle.wait())
"""


def test_tensors_are_counted_alike_however_late_gloos_threads_run():
    """They get the core only while the rank waits, as on a very busy machine. A handle that is kept still counts."""
    done = run([sys.executable, "-c", STARVED], GLOO_SOCKET_IFNAME="lo")
    assert done.stdout == "{3072} {0} 1024 True\n", done.stderr


def test_cublas_workspaces_are_not_counted_as_tensors(gpu, monkeypatch):
    """The allocator's answers stand in too."""
    held = {"tensors": MIB, "workspaces": 64 * MIB}
    answers = {
        **dict.fromkeys(("synchronize", "empty_cache", "reset_peak_memory_stats"), lambda *_: None),
        "get_device_properties": lambda _: SimpleNamespace(uuid="abc"),
        "memory_allocated": lambda _: sum(held.values()),
        "max_memory_allocated": lambda _: 67 * MIB,
        "max_memory_reserved": lambda _: 80 * MIB,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: held.pop("workspaces"), raising=False)
    peaks = memory.measure(lambda: None, torch.device("cuda"), {}, 1)
    assert (peaks.tensor_bytes, peaks.reserved_bytes) == (3 * MIB, 80 * MIB)
