"""Lightning's `DeepSpeedStrategy` insists on CUDA. This lets it run on the check's own ranks without a GPU."""

import functools
from types import ModuleType
from typing import Any

import torch

from dsparity.watcher.imports import after_import

#: By package, under both of its names: the class that chooses the devices.
_CONNECTORS = {
    **dict.fromkeys(
        ("lightning.pytorch", "pytorch_lightning"), "trainer.connectors.accelerator_connector:_AcceleratorConnector"
    ),
    **dict.fromkeys(("lightning.fabric", "lightning_fabric"), "connector:_Connector"),
}


def allow(ranks: int) -> None:
    for package, place in _CONNECTORS.items():
        module, _, name = place.partition(":")
        after_import(f"{package}.strategies.deepspeed", _accept_cpu)
        after_import(f"{package}.{module}", functools.partial(_choose_cpu, name, ranks))


def _accept_cpu(strategy: ModuleType) -> None:
    def number(devices: list[torch.device]) -> None:
        devices[:] = [torch.device("cpu", index) for index in range(len(devices))]

    vars(strategy).update(CUDAAccelerator=object, _validate_device_index_selection=number)


def _choose_cpu(name: str, ranks: int, module: ModuleType) -> None:
    build = getattr(module, name).__init__

    @functools.wraps(build)
    def on_cpu(connector: Any, **options: Any) -> None:
        build(connector, **options | {"accelerator": "cpu", "devices": ranks, "num_nodes": 1})

    getattr(module, name).__init__ = on_cpu
