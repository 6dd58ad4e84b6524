"""The learning rates that DeepSpeed's schedules should give. It needs no torch."""

import math
from collections.abc import Mapping
from typing import Any

DEEPSPEEDS = ("WarmupLR", "WarmupDecayLR", "WarmupCosineLR", "OneCycle", "LRRangeTest")


def rate(kind: str, given: Mapping[str, Any], optimizers: float, done: int) -> float:
    """For the step that follows `done` applied ones. `optimizers` is the rate that the optimizer was made with."""
    if kind == "LRRangeTest":
        intervals = done / given.get("lr_range_test_step_size", 2000)
        intervals = math.floor(intervals) if given.get("lr_range_test_staircase") else intervals
        return given.get("lr_range_test_min_lr", 1e-3) * (1 + given.get("lr_range_test_step_rate", 1.0) * intervals)
    if kind == "OneCycle":
        return one_cycle(given, done)[0]
    # The warm-ups count from the second step: DeepSpeed moves a schedule on only after each update.
    return _warmed_up(kind, given, optimizers, done - 1)


def one_cycle(given: Mapping[str, Any], done: int) -> tuple[float, float]:
    """The rate and the momentum."""
    up = given.get("cycle_first_step_size", 2000)
    down = given.get("cycle_second_step_size", up)
    low, high = given["cycle_min_lr"], given["cycle_max_lr"]
    least, most = given.get("cycle_min_mom", 0.8), given.get("cycle_max_mom", 0.9)
    if done > up + down:
        intervals = (done - up - down) / size if (size := given.get("decay_step_size")) else 0
        return low / (1 + given.get("decay_lr_rate", 0) * intervals), most * (
            1 + given.get("decay_mom_rate", 0) * intervals
        )
    first = given.get("cycle_first_stair_count", 0)
    stairs = first if done <= up else given.get("cycle_second_stair_count", first)
    climbed, side = (done, up) if done <= up else (up + down - done, down)
    height = climbed * stairs // side / stairs if stairs else climbed / side
    # The first step has the least momentum, though the cycle starts from the most.
    return low + (high - low) * height, most - (most - least) * height if done else least


def _warmed_up(kind: str, given: Mapping[str, Any], lr: float, position: int) -> float:
    length = max(given.get("warmup_num_steps", 1000), 2)
    rest = max(given.get("total_num_steps", 0) - length, 1)
    rising = min(max(position, 0), length)
    share = rising / length if given.get("warmup_type") == "linear" else min(math.log(rising + 1, length), 1.0)
    if kind == "WarmupCosineLR":
        if position < length:
            start = given.get("warmup_min_ratio", 0.0)
            return lr * (start + (1 - start) * share) if position >= 0 else 0.0
        end, angle = given.get("cos_min_ratio", 1e-4), math.pi * min((position - length + 1) / rest, 1)
        return lr * (end + (1 - end) * math.cos(angle / 2) ** 2)
    low, high = given.get("warmup_min_lr", 0.0), given.get("warmup_max_lr", lr if kind == "WarmupLR" else 1e-3)
    if kind == "WarmupDecayLR" and position >= length:
        share = max(given["total_num_steps"] - position, 0) / rest
    return low + (high - low) * share
