"""Which launches a scenario takes, and in what order."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from dsparity.rank.launch import Phase
from dsparity.schemas.scenario import Scenario, Workload
from dsparity.schemas.training import Training
from dsparity.training.features.registry import Features

#: Launches differ by more than the steps of one launch do, so time is sampled over several.
TIMING_LAUNCHES = 3

#: `baseline` is plain PyTorch. A `follow-up` is a further judged run, and `fp32` repeats a judged run with the model
#: computing in fp32. `costs` are time, traffic and memory.
Purpose = Literal["baseline", "counterpart", "verdict", "follow-up", "fp32", "costs"]


@dataclass(frozen=True)
class Launches:
    """The launches of one workload for one purpose, each given by its phases."""

    purpose: Purpose
    workload: Workload
    phases: tuple[tuple[Phase, ...], ...]
    #: Starts the messages of a follow-up run's faults.
    label: str = ""


@dataclass(frozen=True)
class Costs:
    """Which costs are measured beside the verdict. Without `metered`, none is."""

    timed: bool = False
    metered: bool = False
    counted: bool = False


def plan(scenario: Scenario, backend: str, costs: Costs) -> list[Launches]:
    workload, counterpart, planned = scenario.workload, scenario.counterpart, []
    if not scenario.has_steps:
        costs = Costs()
    timed = costs.timed and costs.metered and backend != "emulated"  # its time is the emulation's
    if timed and isinstance(workload, Training):
        # Plain PyTorch goes first: if it cannot run the workload, nothing that follows is DeepSpeed's fault.
        first: tuple[Phase, ...] = ("time",) if counterpart else ("trace", "time")
        planned.append(Launches("baseline", Features(workload).baseline(), (first, ("time",))))
    if timed and counterpart:
        # One that divides a batch among ranks is a rival way to do the same thing, so its costs count too.
        rival = Features(counterpart).mesh.replica_ranks > 1
        planned.append(
            Launches("counterpart", counterpart, _costs(counterpart, backend, "trace") if rival else (("trace",),))
        )
    planned.append(Launches("verdict", workload, (("judge",),)))
    if costs.metered:
        *earlier, last = _costs(workload, backend) if timed else (("meter",),)
        planned.append(Launches("costs", workload, (*earlier, (*last, "count") if costs.counted else last)))
    return planned


def soonest_first(scenarios: Iterable[Scenario]) -> list[Scenario]:
    """Those that need no native op come first and those that compile last, so an empty cache delays no other result."""
    return sorted(scenarios, key=build_wait)


def build_wait(scenario: Scenario) -> tuple[bool, bool]:
    """Whether it compiles, and whether it needs a native op."""
    one = scenario.workload
    is_native = isinstance(one, Training) and (one.optimizer.source != "torch" or bool(one.offload_optimizer))
    return one.compiles, is_native


def _costs(workload: Workload, backend: str, *first: Phase) -> tuple[tuple[Phase, ...], ...]:
    """The last is metered. A launch that compiles is so dear that its time is sampled once."""
    timing: tuple[Phase, ...] = (*first, "time")
    earlier = (timing,) * (0 if workload.compiles else TIMING_LAUNCHES - 1)
    # NCCL's log is on or off for a whole process.
    return (*earlier, timing, ("meter",)) if backend == "nccl" else (*earlier, (*timing, "meter"))
