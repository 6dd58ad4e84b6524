"""Live tensor bytes: now, and their peak on CPU, whose allocator keeps no statistics."""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C._profiler import RecordScope, _EventType
from torch.autograd.profiler import profile
from torch.multiprocessing.reductions import StorageWeakRef
from torch.profiler import ProfilerActivity

from dsparity.meters import dispatcher, lending


def bytes_now() -> int:
    """Of every tensor that Python can reach, on the host and on the GPU together.

    It repeats only if the latest collectives were issued under `dispatcher.counting`.
    """
    gc.collect()
    return sum(size for size, _ in _storages(("cpu", "emulated", "cuda")).values())


def peak_bytes(steps: Callable[[], object]) -> int:
    """The storages that outlive `steps`, plus the peak of what it allocates.

    A storage that is alive at the start and freed on the way is left out, so `steps` should run two steps: the
    first replaces such storages, and the second is then counted whole.
    """
    before = _storages()
    with dispatcher.counting():
        events = _profiled(steps)
    after = _storages()
    lasting = {address: size for address, (size, ref) in before.items() if address in after and not ref.expired()}

    live: dict[int, int] = {}
    total = peak = 0
    for _, address, size in sorted(_allocations(events)):
        lasting.pop(address, None)
        total -= live.pop(address, 0)
        if size > 0:
            live[address] = size
            total += size
            peak = max(peak, total)
    return sum(lasting.values()) + peak


def _profiled(steps: Callable[[], object]) -> list[Any]:
    """Allocations and named spans alone. Noting each operator as well would take longer than the steps do."""
    config, activities = profile(profile_memory=True, use_kineto=True).config(), {ProfilerActivity.CPU}
    torch.autograd._prepare_profiler(config, activities)
    torch.autograd._enable_profiler(config, activities, {RecordScope.USER_SCOPE})  # type: ignore[call-arg]
    try:
        steps()
    finally:
        result: Any = torch.autograd._disable_profiler()
    return result.experimental_event_tree()


def _storages(devices: tuple[str, ...] = ("cpu",)) -> dict[int, tuple[int, StorageWeakRef]]:
    """The size of every storage that a Python tensor holds, by address."""
    tensors = [item for item in gc.get_objects() if type(item) in (torch.Tensor, torch.nn.Parameter)]
    tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
    storages = [
        tensor.untyped_storage()
        for tensor in tensors
        if tensor.device.type in devices and tensor.layout == torch.strided and not torch._is_functional_tensor(tensor)
    ]
    return {storage.data_ptr(): (storage.nbytes(), StorageWeakRef(storage)) for storage in storages}


def _allocations(events: list[Any]) -> Iterator[tuple[int, int, int]]:
    """The time, address and size of each allocation. A release has a negative size."""
    for event in events:
        if event.tag == _EventType.Allocation:
            yield event.start_time_ns, event.extra_fields.ptr, event.extra_fields.alloc_size
        inner = list(_allocations(event.children))
        yield from inner
        if event.name == lending.SPAN:
            yield from ((event.start_time_ns + event.duration_time_ns, ptr, 0) for _, ptr, size in inner if size > 0)
