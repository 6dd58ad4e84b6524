"""Step time, with compile time kept out of it."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from dsparity.meters import compilation

#: How many steps may be thrown away for having compiled. Dynamo gives up on a function after 8.
_SPARE_STEPS = 20

NextStep = Callable[[], Callable[[], object]]


class Ranks(Protocol):
    def barrier(self) -> None: ...

    def any(self, flag: bool) -> bool: ...

    def synchronize(self) -> None: ...


@dataclass(frozen=True)
class Timing:
    steps: tuple[float, ...]
    #: What the warm-up took beyond as many steady steps.
    warm_up_excess: float
    #: Graphs compiled after the warm-up.
    recompiles: int


def measure(next_step: NextStep, ranks: Ranks, warm_up: int, count: int) -> Timing:
    warming = sum(_time(next_step(), ranks) for _ in range(warm_up))
    warm_graphs = compilation.graphs()
    steps: list[float] = []
    discarded = 0
    while len(steps) < count:
        before = compilation.graphs()
        seconds = _time(next_step(), ranks)
        # A rank that compiles holds up the others. Where compiling never stops, it is the step's true cost.
        if ranks.any(compilation.graphs() > before) and discarded < _SPARE_STEPS:
            discarded += 1
        else:
            steps.append(seconds)
    excess = max(warming - warm_up * statistics.median(steps), 0.0)
    return Timing(tuple(steps), excess, compilation.graphs() - warm_graphs)


def _time(step: Callable[[], object], ranks: Ranks) -> float:
    """Seconds for one step on this rank, from a common start until its device is idle."""
    ranks.synchronize()
    ranks.barrier()
    start = time.perf_counter()
    step()
    ranks.synchronize()
    return time.perf_counter() - start
