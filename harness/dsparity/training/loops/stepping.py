"""Builds an engine and its step from the features' hooks. A finding's stand-alone script runs this same code."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import deepspeed
import torch.distributed as dist
from torch import Tensor

from dsparity.parity.expectations import Batch
from dsparity.training.features.hooks import BuildModel, Hooks, RankState, Result, Step, overrides, plain_forward


def engine_arguments(
    rank: RankState, hooks: Sequence[Hooks], groups_of: Callable[[Mapping[str, Tensor]], list[Any]]
) -> dict[str, Any]:
    """Builds the model, and gives what to call `deepspeed.initialize` with."""

    def seeded() -> Any:
        model = rank.make_model(rank.weight_seed)
        rank.names = list(dict(model.named_parameters()))
        return model

    build: BuildModel = seeded
    for one in hooks:
        one.prepare()
        build = functools.partial(one.build_model, build)
    deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
    rank.model = build()
    rank.parameters = rank.parameters or dict(rank.model.named_parameters())
    arguments = {"model": rank.model, "model_parameters": groups_of(rank.parameters)}
    arguments["config"] = copy.deepcopy(rank.config)
    for one in hooks:
        one.initialize(arguments)
    return arguments


def start(rank: RankState, hooks: Sequence[Hooks], engine: Any) -> None:
    rank.engine = engine
    for one in hooks:
        one.engine = engine
        one.start()


def fed(hooks: Sequence[Hooks], batch: Batch) -> Batch:
    return functools.reduce(lambda batch, one: one.feed(batch), hooks, batch)


def compose_step(engine: Any, hooks: Sequence[Hooks], at_update: Callable[[], None] = lambda: None) -> Step:
    def active(name: str) -> list[Callable[..., Any]]:
        """Only those that do something, since a step's calls are timed and counted."""
        return [getattr(one, name) for one in hooks if name in overrides(type(one), Hooks)]

    def wrapped(name: str, inner: Callable[..., Any]) -> Any:
        return functools.reduce(lambda inner, wrap: wrap(inner), active(name), inner)

    def forward_and_backward(batch: Batch, last: bool) -> tuple[Tensor, Result]:
        loss, result = forward(batch)
        backward(loss, last)
        return loss, result

    def step(micro_batches: list[Batch]) -> list[Result]:
        for hook in before_step:
            hook(micro_batches[0])
        results = []
        for batch in micro_batches:
            last = batch is micro_batches[-1]
            _loss, result = micro_batch(batch, last)  # the loss lives on, as it does in a script
            results.append(result)
            if steps_each_micro_batch and not last:
                engine.step()
        for hook in before_update:
            hook()
        at_update()
        engine.step()
        return results

    forward = wrapped("forward", functools.partial(plain_forward, engine))
    backward = wrapped("backward", lambda loss, _last: engine.backward(loss))
    micro_batch = wrapped("micro_batch", forward_and_backward)
    before_step, before_update = active("before_step"), active("before_update")
    steps_each_micro_batch = all(one.steps_each_micro_batch for one in hooks)
    return wrapped("step", step)
