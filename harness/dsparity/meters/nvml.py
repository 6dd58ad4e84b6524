"""GPU memory as the driver sees it, through NVML."""

import os
from typing import Any

import pynvml


class GpuMemory:
    """The peak of one process's use of one GPU. Where NVML is absent or refuses, `peak` is None and `note` says why.

    `idle` is `used_by_device()` from before any rank started. It serves when NVML does not list our pid, as in a
    container, where NVML gives the host's pids or none.
    """

    def __init__(self, uuid: str, idle: dict[str, int], sharers: int) -> None:
        self.peak: int | None = None
        self.note = "NVML was not polled"
        self._handle: Any = None
        self._sharers = sharers
        try:
            pynvml.nvmlInit()
            self._handle = _handle(uuid)
            self._idle = idle.get(pynvml.nvmlDeviceGetUUID(self._handle))
            self._per_process = self._own_use() is not None
        except pynvml.NVMLError as error:
            self._give_up(f"NVML: {error}")
            return
        if self._per_process:
            self.note = "NVML's figure for this process"
        elif self._idle is None:
            self._give_up("NVML does not list this process, and gave no figure for the idle device")
        else:
            self.note = (
                f"NVML does not list this process: the device's use above idle, over the {sharers} rank(s) on it"
            )

    def poll(self) -> None:
        if self._handle is None:
            return
        try:
            used = self._own_use() if self._per_process else self._share_of_device()
        except pynvml.NVMLError as error:
            self._give_up(f"NVML: {error}")
            return
        if used is not None and used > (self.peak or 0):
            self.peak = used

    def _own_use(self) -> int | None:
        try:
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
        except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
            return None
        return next((process.usedGpuMemory for process in processes if process.pid == os.getpid()), None)

    def _share_of_device(self) -> int:
        return (pynvml.nvmlDeviceGetMemoryInfo(self._handle).used - self._idle) // self._sharers

    def _give_up(self, note: str) -> None:
        self._handle, self.peak, self.note = None, None, note


def used_by_device() -> dict[str, int]:
    """Bytes in use on each GPU, by UUID. Empty where NVML does not answer."""
    try:
        return {pynvml.nvmlDeviceGetUUID(gpu): pynvml.nvmlDeviceGetMemoryInfo(gpu).used for gpu in _gpus()}
    except pynvml.NVMLError:
        return {}


def takes_one_process(uuid: str) -> bool:
    """Whether the GPU is in Exclusive-Process mode. False where NVML does not say."""
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetComputeMode(_handle(uuid)) == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    except pynvml.NVMLError:
        return False


def inventory() -> tuple[tuple[str, ...], str | None]:
    """The names of this machine's GPUs, and the driver's version."""
    try:
        return tuple(pynvml.nvmlDeviceGetName(gpu) for gpu in _gpus()), pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError:
        return (), None


def _gpus() -> list[Any]:
    pynvml.nvmlInit()
    return [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]


def _handle(uuid: str) -> Any:
    """NVML's indices ignore CUDA_VISIBLE_DEVICES, so go by UUID, which torch gives without NVML's prefix."""
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError_NotFound:
        return pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
