"""Loops that unfreeze layers or join two models. Each is written once, for plain PyTorch and for engines alike."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 6
#: Given a model and maybe a number of micro-batches, what trains it: a module with `backward`, `step` and `destroy`.
Prepare = Callable[..., Any]


def network() -> nn.Sequential:
    return nn.Sequential(nn.Linear(WIDTH, 9), nn.Tanh(), nn.Linear(9, WIDTH))


def _step(engine: Any, loss: Tensor) -> None:
    engine.backward(loss)
    engine.step()


def unfreezing(prepare: Prepare, batches: Iterator[Tensor], model: nn.Sequential, _: nn.Module) -> None:
    """A layer that the optimizer has, and that is frozen at first."""
    model[0].requires_grad_(False)
    engine = prepare(model)
    for step, batch in enumerate(batches):
        model[0].requires_grad_(step > 0)
        _step(engine, F.mse_loss(engine(batch), batch))


def unfreezing_anew(prepare: Prepare, batches: Iterator[Tensor], model: nn.Sequential, _: nn.Module) -> None:
    """The same, with a new engine for the second phase."""
    for is_unfrozen in (False, True):
        model[0].requires_grad_(is_unfrozen)
        engine = prepare(model)
        for batch in (next(batches), next(batches)):
            _step(engine, F.mse_loss(engine(batch), batch))
        if not is_unfrozen:
            engine.destroy()


def alternating(prepare: Prepare, batches: Iterator[Tensor], model: nn.Sequential, _: nn.Module) -> None:
    """Each of a step's two micro-batches trains one layer, with the other frozen."""
    engine = prepare(model, accumulation=2)
    for micro, batch in enumerate(batches):
        model[0].requires_grad_(micro % 2 == 0)
        model[2].requires_grad_(micro % 2 == 1)
        _step(engine, F.mse_loss(engine(batch), batch))


def gan(prepare: Prepare, batches: Iterator[Tensor], generator: nn.Module, critic: nn.Module) -> None:
    """The generator's backward pass goes through the critic, whose `zero_grad` drops what that leaves."""
    making, judging = prepare(generator), prepare(critic)
    for batch in batches:
        judging.zero_grad()
        fake = making(batch.flip(1))
        _step(judging, F.softplus(judging(fake.detach())).mean() + F.softplus(-judging(batch)).mean())
        _step(making, F.softplus(-judging(fake)).mean())


def generator_first(prepare: Prepare, batches: Iterator[Tensor], generator: nn.Module, critic: nn.Module) -> None:
    """The same in the other order, with one pass of the critic over both kinds of sample."""
    making, judging = prepare(generator), prepare(critic)
    for batch in batches:
        fake = making(batch.flip(1))
        _step(making, F.softplus(-judging(fake)).mean())
        judging.zero_grad()
        of_fake, of_real = judging(torch.cat([fake.detach(), batch])).chunk(2)
        _step(judging, F.softplus(of_fake).mean() + F.softplus(-of_real).mean())


def frozen_critic(prepare: Prepare, batches: Iterator[Tensor], generator: nn.Module, critic: nn.Module) -> None:
    """The same, with the critic frozen while the generator learns."""
    making, judging = prepare(generator), prepare(critic)
    for batch in batches:
        fake = making(batch.flip(1))
        critic.requires_grad_(True)
        _step(judging, F.softplus(judging(fake.detach())).mean() + F.softplus(-judging(batch)).mean())
        critic.requires_grad_(False)
        _step(making, F.softplus(-judging(fake)).mean())


def chained(prepare: Prepare, batches: Iterator[Tensor], encoder: nn.Module, decoder: nn.Module) -> None:
    """One loss trains two models, of which the second reads the first."""
    first, second = prepare(encoder), prepare(decoder)
    for batch in batches:
        _step(second, F.mse_loss(second(first(batch)), batch))
        first.step()


PROGRAMS = {
    one.__name__.replace("_", "-"): one
    for one in (unfreezing, unfreezing_anew, alternating, gan, generator_first, frozen_critic, chained)
}
