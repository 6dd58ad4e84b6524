"""How many functions a step calls: a companion of its time that no other load on the machine can move."""

import cProfile
from collections.abc import Callable


def count(step: Callable[[], object]) -> int:
    """On this thread. On CUDA, backward's hooks run on another, which Python counts only from 3.12 on."""
    with cProfile.Profile() as profile:
        step()
    return sum(entry.callcount for entry in profile.getstats())
