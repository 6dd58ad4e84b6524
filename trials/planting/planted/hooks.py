"""Where a fault takes hold of an engine."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

TENSOR = "blocks.2.up.weight"


def change_loss(engine: Any, change: Callable[[Tensor], Tensor]) -> None:
    backward = engine.backward
    engine.backward = lambda loss, **options: backward(change(loss), **options)


def change_gradient(engine: Any, change: Callable[[Tensor], Tensor]) -> None:
    engine.module.get_parameter(TENSOR).register_hook(change)


def after(owner: Any, method: str, action: Callable[[], object]) -> None:
    original = getattr(owner, method)

    def extended(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        with torch.no_grad():
            action()
        return result

    setattr(owner, method, extended)


def in_backward(engine: Any, action: Callable[[], object], rank: int | None = None) -> None:
    backward = engine.backward

    def faulty_backward(loss: Tensor, **options: Any) -> Any:
        if rank in (None, engine.global_rank):
            action()
        return backward(loss, **options)

    engine.backward = faulty_backward


def set_in_groups(engine: Any, **values: object) -> None:
    for group in engine.optimizer.param_groups:
        group.update(values)
