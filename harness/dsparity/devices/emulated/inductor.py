"""`torch.compile` on the emulated device: Inductor's C++ kernels, launched on its streams."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from dsparity.devices import extension
from dsparity.devices.emulated import runtime

#: What Dynamo and Inductor ask of a device.
_INTERFACE = (
    "current_device", "current_stream", "device", "device_count", "get_device_properties", "is_available", "set_device",
    "set_stream", "stream", "synchronize",
)  # fmt: skip


def install(name: str) -> None:
    from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import LambdaFuture
    from torch._inductor.codegen import common, cpp_utils
    from torch._inductor.codegen.cpp import CppScheduling
    from torch._inductor.codegen.cpu_device_op_overrides import CpuDeviceOpOverrides
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen
    from torch._inductor.scheduler import BaseSchedulerNode

    class Wrapper(PythonWrapperCodegen):
        @staticmethod
        def create(is_subgraph: bool, *arguments: Any, **options: Any) -> PythonWrapperCodegen:
            return PythonWrapperCodegen.create(is_subgraph, *arguments, **options) if is_subgraph else Wrapper()

        def _generate_kernel_call_helper(self, kernel_name: str, call_args: Any, **_: Any) -> None:
            self.writeline(self.wrap_kernel_call(kernel_name, call_args))

    members = {one: staticmethod(getattr(runtime, one)) for one in _INTERFACE}
    members["get_compute_capability"] = staticmethod(lambda *_: 90)
    interface = type("Interface", (DeviceInterface,), members | {"Stream": runtime.Stream, "Event": runtime.Event})
    register_interface_for_device(name, interface)
    common.register_backend_for_device(name, CppScheduling, Wrapper)
    common.register_device_op_overrides(name, CpuDeviceOpOverrides())
    cpp_utils.DEVICE_TO_ATEN[name] = "at::kPrivateUse1"
    # What is not the CPU's is taken for Triton's, whose loops have another form.
    config.cuda_backend = "cpp"  # type: ignore[assignment]
    BaseSchedulerNode.is_cpu = lambda self: getattr(self.get_device(), "type", None) in ("cpu", name)  # type: ignore[method-assign]
    bind = AsyncCompile.cpp_pybinding

    def binding(self: AsyncCompile, argtypes: list[str], *source: Any, **options: Any) -> Any:
        made = bind(self, argtypes, *source, **options)
        if isinstance(made, LambdaFuture):
            return LambdaFuture(lambda: _launching(argtypes, made.result(), name))
        return _launching(argtypes, made, name)

    AsyncCompile.cpp_pybinding = binding  # type: ignore[method-assign]


def _launching(types: Sequence[str], kernel: Callable[..., None], device: str) -> Callable[..., None]:
    native = extension.load()

    def launch(*arguments: Any) -> None:
        tensors = [(one, kind) for one, kind in zip(arguments, types, strict=True) if isinstance(one, torch.Tensor)]
        written = [one for one, kind in tensors if not kind.startswith("const")]
        native.note_access("a compiled kernel", [one for one, _ in tensors], written)
        if not any(one.device.type == device for one, _ in tensors):
            return kernel(*arguments)
        on_host = [native.on_host(one) if isinstance(one, torch.Tensor) else one for one in arguments]
        return native.launch(lambda: kernel(*on_host))

    return launch
