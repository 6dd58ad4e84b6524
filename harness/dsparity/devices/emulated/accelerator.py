"""DeepSpeed's own accelerator for CUDA, pointed at the emulated device."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import torch

from dsparity.devices import extension
from dsparity.devices.emulated import NAME, runtime

#: DeepSpeed's functions that let a feature run only on a device whose name they know.
_GATES = ("is_deepcompile_supported", "_validate_superoffload_accelerator", "is_current_accelerator_supported")


class _Torch(ModuleType):
    """torch, as the module of DeepSpeed's accelerator sees it."""

    cuda = runtime

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def select() -> None:
    """Once the `deepspeed` package can be found, and before it has been run."""
    cuda = importlib.import_module("deepspeed.accelerator.cuda_accelerator")
    cpu = importlib.import_module("deepspeed.accelerator.cpu_accelerator").CPU_Accelerator
    vars(cuda)["torch"] = _Torch("torch")

    class Emulated(cuda.CUDA_Accelerator):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self._name = self._communication_backend_name = NAME

        def _init_pynvml(self) -> None:
            """A real GPU's free memory says nothing of this one's."""

        def device_name(self, device_index: int | None = None) -> str:
            if device_index is not None:
                return f"{NAME}:{device_index}"
            is_gate = not torch.compiler.is_compiling() and sys._getframe(1).f_code.co_name in _GATES
            return "cuda" if is_gate else NAME

        def device(self, device_index: int | None = None) -> torch.device:
            return torch.device(self.device_name(device_index))

        def current_device_name(self) -> str:
            return self.device_name(self.current_device())

        def on_accelerator(self, tensor: torch.Tensor) -> bool:
            return tensor.device.type == NAME

        def is_triton_supported(self) -> bool:
            return False

        def range_push(self, *_: Any, **__: Any) -> None:
            """There is no profiler to tell."""

        range_pop = range_push

        def register_host_memory(self, address: int, size: int) -> bool:
            extension.load().pin(address, size)
            return True

        def unregister_host_memory(self, address: int) -> None:
            extension.load().unpin(address)

        def op_builder_dir(self) -> str:
            return "deepspeed.ops.op_builder"

        def get_op_builder(self, class_name: str) -> Any:
            """The CPU's version of each native op stands in for CUDA's kernels."""
            if class_name == "DeepCompileBuilder":
                return super().get_op_builder(class_name)
            return (
                None
                if class_name in ("ShareMemCommBuilder", "CCLCommBuilder")
                else cpu.get_op_builder(self, class_name)
            )

        def create_op_builder(self, class_name: str) -> Any:
            builder = self.get_op_builder(class_name)
            return builder and builder()

    for kind in ("BFloat16", "Byte", "Double", "Float", "Half", "Int", "Long"):
        dtype = torch.uint8 if kind == "Byte" else getattr(torch, kind.lower())
        setattr(Emulated, f"{kind}Tensor", staticmethod(functools.partial(torch.tensor, dtype=dtype, device=NAME)))
    # Not through `set_accelerator`, which would log, and so import DeepSpeed's other parts too soon.
    vars(importlib.import_module("deepspeed.accelerator.real_accelerator"))["ds_accelerator"] = Emulated()
