"""A GPU on any machine: a device of its own for torch, on which DeepSpeed takes its branches for CUDA."""

import functools
from datetime import timedelta

import torch
import torch.distributed as dist

from dsparity.devices import extension

#: Of the device, and of its backend for collectives.
NAME = "emulated"


@functools.cache
def install() -> None:
    """It stays for the rest of the process, and starts no thread, so a warm parent may do it."""
    from dsparity.devices.emulated import inductor, runtime

    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, runtime)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    extension.load().install()
    dist.Backend.register_backend(NAME, _carrier, devices=[NAME])
    inductor.install(NAME)


def _carrier(store: dist.Store, rank: int, size: int, timeout: timedelta) -> dist.ProcessGroupGloo:
    return dist.ProcessGroupGloo(store, rank, size, timeout)
