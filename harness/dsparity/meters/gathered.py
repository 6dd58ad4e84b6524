"""How much of a partitioned model is whole at once."""

import contextlib
from collections.abc import Iterator

from torch import nn


@contextlib.contextmanager
def watching(model: nn.Module) -> Iterator[list[int]]:
    """The list gains the number of gathered elements each time a layer starts or a gradient arrives."""
    parameters, readings = list(model.parameters()), []

    def read(*_: object) -> None:
        readings.append(sum(parameter.numel() for parameter in parameters))

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(read))
        for parameter in parameters:
            if parameter.requires_grad:
                hooks.enter_context(parameter.register_hook(read))
        yield readings
