"""`torch.emulated`: what `torch.cuda` is to a GPU."""

import contextlib
import os
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, accelerator

from dsparity.devices import extension

Device = torch.device | str | int | None

Event = torch.Event
current_device = accelerator.current_device_index
current_stream, set_stream, synchronize = accelerator.current_stream, accelerator.set_stream, accelerator.synchronize
empty_cache, memory_stats = accelerator.empty_cache, accelerator.memory_stats
memory_allocated = memory_reserved = memory_cached = accelerator.memory_allocated
max_memory_allocated = max_memory_reserved = max_memory_cached = accelerator.max_memory_allocated
reset_peak_memory_stats = reset_max_memory_allocated = reset_max_memory_cached = accelerator.reset_peak_memory_stats
# The CPU's kernels do the work, so they draw from the CPU's generator.
manual_seed = manual_seed_all = torch.default_generator.manual_seed
initial_seed = torch.initial_seed
#: The last before symmetric memory, which is not emulated.
nccl = SimpleNamespace(version=lambda: (2, 27, 2))

_MOST_STREAMS = 256


class Stream(torch.Stream):
    def __new__(cls, device: Device = None, priority: int = 0, **known: int) -> "Stream":
        return super().__new__(cls, **known) if known else super().__new__(cls, _device(device), priority=priority)


def default_stream(device: Device = None) -> Stream:
    own = current_stream(_device(device))
    return Stream(stream_id=0, device_index=own.device_index, device_type=own.device_type)


class stream(contextlib.AbstractContextManager[None]):
    def __init__(self, stream: torch.Stream | None) -> None:
        self._stream = stream

    def __enter__(self) -> None:
        self._before = current_stream()
        set_stream(self._stream or self._before)

    def __exit__(self, *_: object) -> None:
        set_stream(self._before)


def device(device: Device) -> contextlib.AbstractContextManager[None]:
    return accelerator.device_index(_device(device).index)


def device_count() -> int:
    """One for each rank on this host."""
    return max(int(os.environ.get("LOCAL_SIZE", 1)), int(os.environ.get("LOCAL_RANK", 0)) + 1)


def set_device(device: Device) -> None:
    extension.load().set_device_count(device_count())
    accelerator.set_device_index(_device(device))


def is_available() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


is_initialized = is_bf16_supported = is_available
is_current_stream_capturing = _is_in_bad_fork


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def get_device_capability(device: Device = None) -> tuple[int, int]:
    return 9, 0


def get_device_properties(device: Device = None) -> SimpleNamespace:
    return SimpleNamespace(name="an emulated GPU", multi_processor_count=1, total_memory=extension.load().total_memory)


def get_rng_state(device: Device = None) -> Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: Tensor, device: Device = None) -> None:
    torch.set_rng_state(new_state)


def _sleep(cycles: int) -> None:
    """From now on the current stream moves only while the host waits for it."""
    extension.load().slow_down(current_stream().stream_id)


def hold_back_side_streams() -> None:
    """Likewise every stream but the default one, for a script that cannot reach a stream of DeepSpeed's own."""
    for stream in range(1, _MOST_STREAMS):
        extension.load().slow_down(stream)


def _lazy_call(work: Any) -> None:
    work()


def __getattr__(name: str) -> Any:
    if name == "default_generators":
        return [torch.default_generator] * device_count()
    raise AttributeError(f"the emulated device has no `{name}`")


def _device(device: Device) -> torch.device:
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    return torch.device("emulated", current_device() if index is None else index)
