"""What each schedule should make of the learning rate and the betas at each step."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.training import Optimizer, Schedule
from dsparity.watcher import schedules


def at_step(spec: Optimizer, schedule: Schedule, done: int) -> Optimizer:
    """For the step that follows `done` applied ones."""
    if schedule.type not in schedules.DEEPSPEEDS:
        return _by_itself(spec, schedule, done)
    if schedule.type != "OneCycle":
        return spec.replace(lr=schedules.rate(schedule.type, schedule.params, spec.lr, done))
    lr, momentum = schedules.one_cycle(schedule.params, done)
    cycles_momentum = schedule.params.get("cycle_momentum", True) and algorithm_of(spec).declares_betas
    return algorithm_of(spec).scheduled({"lr": lr, "betas": (momentum, 0.99)} if cycles_momentum else {"lr": lr})


def builder(schedule: Schedule) -> Callable[[Any], Any]:
    """Makes one of torch's or of transformers' for an optimizer."""
    import torch

    given: Mapping[str, Any] = schedule.params
    if schedule.type != "transformers":
        return functools.partial(getattr(torch.optim.lr_scheduler, schedule.type), **given)
    import transformers

    lengths = given["warmup_num_steps"], given["total_num_steps"]
    return lambda optimizer: transformers.get_scheduler(given["name"], optimizer, *lengths)


def _by_itself(spec: Optimizer, schedule: Schedule, done: int) -> Optimizer:
    """It is its own reference, on an optimizer that DeepSpeed has never touched."""
    import torch

    optimizer = algorithm_of(spec).build([torch.zeros(1, requires_grad=True)])
    scheduler = builder(schedule)(optimizer)
    for _ in range(done):
        optimizer.step()
        scheduler.step()
    (group,) = optimizer.param_groups
    return algorithm_of(spec).scheduled(group)
