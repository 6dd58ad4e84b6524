"""Ways in which models give themselves their first weights. Each takes `zero.Init`, or a context that does nothing.

None draws a random number that it keeps, so that every device and process builds the same.
"""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

Init = Callable[..., AbstractContextManager[Any]]
#: Given a parameter, a context in which it is whole and may be changed.
Whole = Callable[[Tensor], AbstractContextManager[Any]]
#: The ranks do not divide it.
WIDTH = 7


class Filled(nn.Linear):
    def __init__(self, outputs: int = WIDTH, **placing: Any) -> None:
        super().__init__(WIDTH, outputs, **placing)

    def reset_parameters(self) -> None:
        fill(self)


class OfEveryFactory(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mixing = nn.Parameter(torch.eye(WIDTH) + torch.full((WIDTH, WIDTH), 0.125))
        self.gain = nn.Parameter(torch.ones(WIDTH) + torch.arange(float(WIDTH)) / 8)
        self.shift = nn.Parameter(torch.zeros(WIDTH) + torch.tensor(0.25))
        self.unset = nn.Parameter(torch.Tensor(WIDTH).fill_(0.5) + torch.empty(WIDTH).fill_(0.25))
        self.register_buffer("order", torch.arange(WIDTH).flip(0))

    def forward(self, hidden_BW: Tensor) -> Tensor:
        return (hidden_BW @ self.mixing * self.gain + self.shift * self.unset)[:, self.get_buffer("order")]


class Applying(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Sequential(nn.Linear(WIDTH, WIDTH)))
        self.apply(fill)


def fill(module: nn.Module) -> None:
    for parameter in module.parameters(recurse=False):
        parameter.data.copy_((torch.arange(parameter.numel()) * 5 % 9 - 4).view(parameter.shape) / 8)


def own_values(init: Init, whole: Whole) -> nn.Module:
    with init():
        return nn.Sequential(Filled(), OfEveryFactory())


def applied(init: Init, whole: Whole) -> nn.Module:
    with init():
        return Applying()


def skipped(init: Init, whole: Whole) -> nn.Module:
    with init():
        model = nn.Sequential(nn.utils.skip_init(nn.Linear, WIDTH, WIDTH), Filled())
        model.apply(fill)
    return model


def chained(init: Init, whole: Whole) -> nn.Module:
    with init():
        return nn.Sequential(Filled(), nn.Linear(WIDTH, WIDTH).apply(fill))


def nested(init: Init, whole: Whole) -> nn.Module:
    """As when a model's constructor loads a pretrained part, and defines a class on the way."""
    with init():
        with init():
            first = Filled()

        class Late(Filled):
            def __init__(self) -> None:
                super().__init__()
                self.weight.data.mul_(2)

        with init(enabled=False):
            return nn.Sequential(first, Late())


def copied(init: Init, whole: Whole) -> nn.Module:
    """As torch's `TransformerEncoder` makes its layers."""
    with init():
        return nn.Sequential(first := Filled(), nn.Tanh(), copy.deepcopy(first))


def grown(init: Init, whole: Whole) -> nn.Module:
    """As when tokens are added to a vocabulary."""
    with init():
        model = nn.Sequential(Filled(), old := Filled(WIDTH - 2))
    with init():
        model[1] = new = Filled()
    with whole(old.weight), whole(new.weight):
        new.weight.data[2:] = old.weight.data
    return model


def replaced(init: Init, whole: Whole) -> nn.Module:
    with init():
        model = nn.Sequential(Filled(), last := Filled())
        last.weight = nn.Parameter(torch.eye(WIDTH))
    return model


def afterwards(init: Init, whole: Whole) -> nn.Module:
    init(module=(model := nn.Sequential(Filled(), OfEveryFactory())))
    return model


WAYS = {
    way.__name__: way for way in (own_values, applied, skipped, chained, nested, copied, grown, replaced, afterwards)
}
