"""Peak memory of one rank over some steps: NVML and the allocator on CUDA, and the host's RSS."""

import contextlib
import gc
import resource
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import torch

from dsparity.meters import live_tensors
from dsparity.meters.nvml import GpuMemory
from dsparity.schemas.measurement import Memory

_POLL_SECONDS = 0.005


def measure(steps: Callable[[], object], device: torch.device, idle: dict[str, int], sharers: int) -> Memory:
    """Call `steps` under the meters. On CPU it is called again for the tensors, as the profiler swells the RSS."""
    gc.collect()
    if device.type == "cpu":
        with _host_peak(lambda: None) as host:
            steps()
        return Memory(gpu_note="the run was on CPU", host_bytes=max(host), tensor_bytes=live_tensors.peak_bytes(steps))
    if device.type == "emulated":
        torch.accelerator.reset_peak_memory_stats(device)
        with _host_peak(lambda: None) as host:
            steps()
        peak = torch.accelerator.max_memory_allocated(device)
        return Memory(gpu_note="the GPU was emulated", host_bytes=max(host), tensor_bytes=peak)

    torch.cuda.synchronize(device)
    torch.cuda.empty_cache()  # what start-up left in the allocator is not the step's
    torch.cuda.reset_peak_memory_stats(device)
    gpu = GpuMemory(str(torch.cuda.get_device_properties(device).uuid), idle, sharers)
    with _host_peak(gpu.poll) as host:
        steps()
        torch.cuda.synchronize(device)
    peak = torch.cuda.max_memory_allocated(device)
    return Memory(
        gpu_bytes=gpu.peak,
        gpu_note=gpu.note,
        host_bytes=max(host),
        tensor_bytes=peak - _workspace_bytes(device),
        reserved_bytes=torch.cuda.max_memory_reserved(device),
    )


def _workspace_bytes(device: torch.device) -> int:
    """cuBLAS keeps up to 32 MiB of the allocator's for each thread and stream. Freeing them tells how much."""
    held = torch.cuda.memory_allocated(device)
    torch._C._cuda_clearCublasWorkspaces()
    return held - torch.cuda.memory_allocated(device)


@contextlib.contextmanager
def _host_peak(also: Callable[[], None]) -> Iterator[list[int]]:
    """Collect RSS readings from a thread, calling `also` at each, and at last the kernel's own high-water mark."""
    process, done = psutil.Process(), threading.Event()
    readings: list[int] = []

    def poll() -> None:
        readings.append(process.memory_info().rss)
        also()

    def keep_polling() -> None:
        while not done.wait(_POLL_SECONDS):
            poll()

    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the mark
        marked = True
    except OSError:
        marked = False
    thread = threading.Thread(target=keep_polling, daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()
    poll()
    if marked:
        readings.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
