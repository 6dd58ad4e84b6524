"""Step time."""

import time
from collections.abc import Callable


def time_step(step: Callable[[], object], barrier: Callable[[], None], synchronize: Callable[[], None]) -> float:
    """Seconds for one step on this rank, from a common start until its device is idle."""
    synchronize()
    barrier()
    start = time.perf_counter()
    step()
    synchronize()
    return time.perf_counter() - start
