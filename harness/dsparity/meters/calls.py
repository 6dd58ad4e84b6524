"""How many functions a step calls: a companion of its time that no other load on the machine can move."""

import cProfile
from collections.abc import Callable

import torch


def count(step: Callable[[], object]) -> int:
    """On CUDA, backward's hooks would otherwise run on a thread that is not profiled."""
    with torch.autograd.set_multithreading_enabled(False), cProfile.Profile() as profile:
        step()
    return sum(entry.callcount for entry in profile.getstats())
