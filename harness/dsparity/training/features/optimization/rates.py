"""What each schedule should make of the learning rate and the betas at each step."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.training import Optimizer, Schedule

DEEPSPEEDS = ("WarmupLR", "WarmupDecayLR", "WarmupCosineLR", "OneCycle", "LRRangeTest")


def at_step(spec: Optimizer, schedule: Schedule, done: int) -> Optimizer:
    """For the step that follows `done` applied ones."""
    given: Mapping[str, Any] = schedule.params
    if schedule.type not in DEEPSPEEDS:
        return _by_itself(spec, schedule, done)
    if schedule.type == "LRRangeTest":
        intervals = done / given.get("lr_range_test_step_size", 2000)
        intervals = math.floor(intervals) if given.get("lr_range_test_staircase") else intervals
        growth = 1 + given.get("lr_range_test_step_rate", 1.0) * intervals
        return spec.replace(lr=given.get("lr_range_test_min_lr", 1e-3) * growth)
    if schedule.type == "OneCycle":
        return _one_cycle(spec, given, done)
    # The warm-ups count from the second step: DeepSpeed moves a schedule on only after each update.
    return spec.replace(lr=_warmed_up(spec.lr, schedule, done - 1))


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


def _warmed_up(lr: float, schedule: Schedule, position: int) -> float:
    given: Mapping[str, Any] = schedule.params
    length = max(given.get("warmup_num_steps", 1000), 2)
    rest = max(given.get("total_num_steps", 0) - length, 1)
    rising = min(max(position, 0), length)
    share = rising / length if given.get("warmup_type") == "linear" else min(math.log(rising + 1, length), 1.0)
    if schedule.type == "WarmupCosineLR":
        if position < length:
            start = given.get("warmup_min_ratio", 0.0)
            return lr * (start + (1 - start) * share) if position >= 0 else 0.0
        end, angle = given.get("cos_min_ratio", 1e-4), math.pi * min((position - length + 1) / rest, 1)
        return lr * (end + (1 - end) * math.cos(angle / 2) ** 2)
    low, high = given.get("warmup_min_lr", 0.0), given.get("warmup_max_lr", lr if schedule.type == "WarmupLR" else 1e-3)
    if schedule.type == "WarmupDecayLR" and position >= length:
        share = max(given["total_num_steps"] - position, 0) / rest
    return low + (high - low) * share


def _one_cycle(spec: Optimizer, given: Mapping[str, Any], done: int) -> Optimizer:
    up = given.get("cycle_first_step_size", 2000)
    down = given.get("cycle_second_step_size", up)
    low, high = given["cycle_min_lr"], given["cycle_max_lr"]
    least, most = given.get("cycle_min_mom", 0.8), given.get("cycle_max_mom", 0.9)
    if done <= up + down:
        first = given.get("cycle_first_stair_count", 0)
        stairs = first if done <= up else given.get("cycle_second_stair_count", first)
        climbed, side = (done, up) if done <= up else (up + down - done, down)
        height = climbed * stairs // side / stairs if stairs else climbed / side
        # The first step has the least momentum, though the cycle starts from the most.
        lr, momentum = low + (high - low) * height, most - (most - least) * height if done else least
    else:
        intervals = (done - up - down) / size if (size := given.get("decay_step_size")) else 0
        lr = low / (1 + given.get("decay_lr_rate", 0) * intervals)
        momentum = most * (1 + given.get("decay_mom_rate", 0) * intervals)
    cycles_momentum = given.get("cycle_momentum", True) and algorithm_of(spec).declares_betas
    return algorithm_of(spec).scheduled({"lr": lr, "betas": (momentum, 0.99)} if cycles_momentum else {"lr": lr})
