"""DeepSpeed's native ops reach memory through pointers. This tells the stream check what they touch."""

import functools
from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch
from torch.utils import cpp_extension
from torch.utils._pytree import tree_leaves, tree_map_only

from dsparity.devices import extension


@functools.cache
def report() -> None:
    """Of the ops that DeepSpeed loads from now on. DeepCompile's go through torch, and are seen there."""
    load = cpp_extension.load

    def loading(name: str, *arguments: Any, **options: Any) -> Any:
        module = load(name, *arguments, **options)
        return (
            _reporting_all(module, is_kernel=name.startswith("fused_"))
            if isinstance(module, ModuleType) and name != "dc"
            else module
        )

    cpp_extension.load = loading


def _reporting_all(module: ModuleType, is_kernel: bool) -> ModuleType:
    for name, member in list(vars(module).items()):
        if isinstance(member, BuiltinFunctionType):
            setattr(module, name, _reporting(name, member, is_kernel))
        elif isinstance(member, type):
            for method, function in list(vars(member).items()):
                if callable(function) and not method.startswith("_") and type(function).__name__ == "instancemethod":
                    setattr(member, method, _reporting(method, function, is_kernel))
    return module


def _reporting(name: str, function: Callable[..., Any], is_kernel: bool) -> Callable[..., Any]:
    """No signature says which arguments it writes, so those that it changes count as written."""
    native = extension.load()

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        tensors = [one for one in tree_leaves((arguments, options)) if isinstance(one, torch.Tensor)]
        followed = [one.detach() for one in tensors if native.is_followed(one)]
        before = _unseen(lambda: [one.clone() for one in followed])
        if any(one.device.type == "emulated" for one in tensors):  # the CPU's version stands in for a kernel
            if is_kernel and any(one.device.type == "cpu" and one.numel() for one in tensors):
                raise RuntimeError(f"{name} is a kernel for the device, but was given a tensor on the host")
            arguments, options = tree_map_only(torch.Tensor, native.on_host, (arguments, options))
            answers: list[Any] = []
            native.launch(lambda: answers.append(function(*arguments, **options)))
            answer = next(iter(answers), None)
        else:
            answer = function(*arguments, **options)
        changed = _unseen(lambda: [one for one, old in zip(followed, before, strict=True) if _differ(one, old)])
        native.note_access(name, followed, changed)
        return answer

    return call


def _differ(one: torch.Tensor, other: torch.Tensor) -> bool:
    return not torch.equal(*(tensor.reshape(-1).contiguous().view(torch.uint8) for tensor in (one, other)))


def _unseen(work: Callable[[], list[torch.Tensor]]) -> list[torch.Tensor]:
    native = extension.load()
    if native.pause(True):
        return work()
    native.note("look", [True])
    try:
        return work()
    finally:
        native.note("look", [False])
        native.pause(False)
