"""The entries of ranks that say where a step's costs go."""

import cProfile
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.profiler import profile

from dsparity.meters import work as counting
from dsparity.meters.owners import Owners
from dsparity.meters.places import Place
from dsparity.processes.group import Group
from dsparity.rank import arithmetic
from dsparity.rank.launch import Launch
from dsparity.rank.main import build, join
from dsparity.training.loops.work import Work

_STEPS = 3
#: Rows of a phase, a function and an amount.
Shares = list[tuple[str, str, float]]


def of_time(payload: dict[str, Any]) -> dict[str, Shares]:
    """By measure. A place's seconds are the least of a few steps, since a busy machine only adds to them."""
    group, work = _warm(Launch.model_validate(payload))
    counts = [counting.Count(work.next_step(), clocked=True) for _ in range(_STEPS)]
    group.barrier()
    return {
        "step_work": _rows({place: counting.microseconds(own) for place, own in counts[0].counts.items()}),
        "step_seconds": _rows({place: min(one.seconds[place] for one in counts) for place in list(counts[0].seconds)}),
    }


def of_memory(payload: dict[str, Any]) -> dict[str, Shares]:
    with torch.autograd.set_multithreading_enabled(False), Owners() as owners:
        group, work = _warm(Launch.model_validate(payload))
        owners.at_peak.clear()
        work.next_step()()
    group.barrier()
    return {"tensor_bytes": _rows(owners.at_peak)}


def traces(payload: dict[str, Any]) -> None:
    """Leaves Python's profile of a few steps in the launch's folder, and torch's trace of one."""
    launch = Launch.model_validate(payload)
    group, work = _warm(launch)
    stem, python = launch.folder / f"rank{os.environ['RANK']}", cProfile.Profile()
    for _ in range(_STEPS):
        python.runcall(work.next_step())
    python.dump_stats(stem.with_suffix(".prof"))
    step = work.next_step()
    with profile(with_stack=True, profile_memory=True) as profiler:
        step()
        group.synchronize()
    profiler.export_chrome_trace(str(stem.with_suffix(".json")))
    group.barrier()


def _warm(launch: Launch) -> tuple[Group, Work]:
    arithmetic.configure(launch)
    work = build(launch, group := join(launch))
    for _ in range(work.warm_up):
        work.next_step()()
    return group, work


def _rows(amounts: Mapping[Place, float]) -> Shares:
    return [(*place, amount) for place, amount in amounts.items() if amount]
