"""Has a model compute in fp32 from its 16-bit weights.

Its gradients are still rounded to 16 bits and take DeepSpeed's 16-bit path, but the model no longer magnifies rounding.
"""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

_NARROW = (torch.bfloat16, torch.float16)
#: Beside those that end in one underscore, these must get the very tensor that they are called on.
_ON_ITSELF = {"__get__", "__set__", "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "register_hook"}


class _InFloat32(TorchFunctionMode):
    is_entered = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_called_by_deepspeed():
            return func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        kept = int(name in _ON_ITSELF or (name.endswith("_") and not name.endswith("__")))
        func = Tensor.float if func in (Tensor.half, Tensor.bfloat16) else func
        return func(*args[:kept], *tree_map(_widened, args[kept:]), **tree_map(_widened, kwargs or {}))


def compute_in_fp32(model: nn.Module) -> None:
    """Every module is changed, since a checkpointed one runs again on its own."""
    mode = _InFloat32()
    for module in model.modules():
        vars(module)["forward"] = functools.wraps(module.forward)(functools.partial(_forward, mode, module.forward))


def _forward(mode: _InFloat32, inner: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    if mode.is_entered:
        return inner(*arguments, **options)
    # Stage 3 puts an autograd function in its place, whose inputs a mode never sees.
    mode.is_entered, linear = True, functional.linear
    vars(functional)["linear"] = lambda *given, **named: linear(*map(_widened, given), **tree_map(_widened, named))
    try:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False), mode:
            return inner(*arguments, **options)
    finally:
        mode.is_entered, vars(functional)["linear"] = False, linear


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in _NARROW else value
    return torch.float32 if isinstance(value, torch.dtype) and value in _NARROW else value


def _is_called_by_deepspeed() -> bool:
    """Stage 3 gathers and releases weights in the middle of the forward pass."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not _forward.__code__:
        if frame.f_globals.get("__name__", "").startswith("deepspeed."):
            return True
        frame = frame.f_back
    return False
