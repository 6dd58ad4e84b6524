"""The entry of a rank: builds the workload, and runs the phases of its launch."""

import contextlib
import math
import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from dsparity.devices import emulated, gloo
from dsparity.devices.loading import load_deepspeed
from dsparity.devices.watching import Watch
from dsparity.meters import dispatcher, lines, memory, nccl_log, timing, traffic
from dsparity.parity import snapshot
from dsparity.parity.counterpart import Trajectory
from dsparity.parity.rule import Checker
from dsparity.processes import group as groups
from dsparity.processes.group import Group
from dsparity.processes.process import pause
from dsparity.rank import arithmetic, footprint
from dsparity.rank.launch import MOST_TIMED_STEPS, Launch, Phase, Reading
from dsparity.schemas.measurement import Flow
from dsparity.schemas.scenario import Probe
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.loops.loop import Loop
from dsparity.training.loops.observation import observe
from dsparity.training.loops.registry import LOOPS
from dsparity.training.loops.work import Context, Work
from dsparity.training.probes.probe import ProbeWork
from dsparity.versions import marks

#: In one launch. A compiled workload has one launch of three times as many.
TIMED_STEPS = 5
_UNOBSERVED_STEPS = 2


def main(payload: dict[str, Any]) -> dict[str, Any]:
    launch = Launch.model_validate(payload)
    arithmetic.configure(launch)
    with lines.recording(launch.tree.package, launch.lines) if launch.lines else contextlib.nullcontext():
        return _run(launch)


def _run(launch: Launch) -> dict[str, Any]:
    rank = _Rank(launch)
    phases: dict[Phase, Callable[[], Reading]] = {
        "judge": rank.judge,
        "trace": rank.trace,
        "time": rank.time,
        "meter": rank.meter,
        "count": rank.count,
        "rehearse": rank.rehearse,
    }
    answer: dict[str, Any] = {}
    for phase in launch.phases:
        answer |= phases[phase]().model_dump(mode="json", exclude_defaults=True)
    rank.group.barrier()  # a rank that left early would break its peers' last collective
    return answer


def join(launch: Launch) -> Group:
    if launch.placement.device == "emulated":
        emulated.install()
    if launch.placement.device == "cpu":
        gloo.keep_order()
    if launch.pairs_collectives:
        torch.distributed.set_debug_level(torch.distributed.DebugLevel.DETAIL)
    return groups.join(launch.placement, bind=marks.binds_device(launch.tree, launch.placement.ranks))


def build(launch: Launch, group: Group) -> Work:
    workload = launch.workload
    if launch.uses_deepspeed:  # before the module that is named below, which may import it
        load_deepspeed(launch.tree, launch.placement.device)
    watch = Watch(group.device, launch.tree.package) if launch.checks_streams else None
    context = Context(group, launch.seed, launch.tree, launch.folder, launch.segment, watch, "judge" in launch.phases)
    if isinstance(workload, Probe):
        return pkgutil.resolve_name(f"dsparity.training.probes.{workload.name}")(context, **workload.arguments)
    with watch.following(0) if watch else contextlib.nullcontext():
        return pkgutil.resolve_name(LOOPS[workload.loop].entry)(workload, context)


class _Rank:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._nccl_log = Path(f"nccl-{os.environ['RANK']}.log").absolute()
        logs = "meter" in launch.phases and launch.placement.backend == "nccl"
        if logs:
            os.environ.update(nccl_log.environment(self._nccl_log))
        self.group: Group = join(launch)
        if logs:  # NCCL opens its log at its first collective, which some workloads never issue
            torch.distributed.all_reduce(torch.zeros(1, device=self.group.device))
        if launch.lines:
            lines.follow_backward(self.group.device)
        self._work = build(launch, self.group)
        self._warm = False

    def judge(self) -> Reading:
        if isinstance(self._work, ProbeWork):
            checker = Checker()
            claims = self._work.check(checker)
            return Reading(judgement=checker.judgement(), claims=tuple(claims))
        launch, loop, checker = self._launch, self._work, Checker()
        assert isinstance(loop, Loop)
        for one in loop.hooks:
            one.begin_judged_run()
        trajectory = Trajectory(loop.training.optimizer.betas[0])
        compared = self.group.rank == 0 and launch.segment is None and launch.trajectory.exists()
        for step, state in observe(loop, judged=True):
            if self.group.rank == 0:
                if not launch.judged_afterwards:
                    with pause(""):
                        snapshot.wait_until_taken(launch.folder, step - 1)
                snapshot.hand_over(state, launch.folder, step)
            if step and compared:
                trajectory.add(state)
        evidence = list(loop.evidence())
        claims = [one for one in evidence if isinstance(one, Claim)]
        for one in loop.hooks:
            one.end_judged_run(state, checker)
        judgement = checker.judgement()
        if watch := loop.context.watch:
            self._race_unobserved(loop, watch)
            claims.append(watch.claim())
            judgement = judgement.replace(faults=(*judgement.faults, *watch.everyones(self.group)))
        return Reading(
            judgement=judgement,
            claims=tuple(claims),
            effects=tuple(one for one in evidence if isinstance(one, Effect)),
            counterpart_diffs=trajectory.max_diffs(launch.trajectory) if compared else {},
            counterpart_loss=trajectory.furthest_loss(launch.trajectory) if compared else None,
        )

    def _race_unobserved(self, loop: Loop, watch: Watch) -> None:
        """Reading the weights does some of DeepSpeed's work ahead of time, which can hide a race in the next step."""
        if loop.training.loop == "deepspeed" and loop.features.feeds_ahead and self._launch.segment is None:
            for _ in range(_UNOBSERVED_STEPS):
                step = loop.next_step()
                with watch.following(loop.step_number, fed_ahead=True):
                    step()

    def trace(self) -> Reading:
        assert isinstance(self._work, Loop)
        trajectory = Trajectory(self._work.training.optimizer.betas[0])
        for step, state in observe(self._work):
            if step and self.group.rank == 0:
                trajectory.add(state)
        if self.group.rank == 0:
            trajectory.save(self._launch.trajectory)
        return Reading()

    def time(self) -> Reading:
        compiles = self._launch.workload.compiles
        count = 1 if self._work.one_step_suffices else TIMED_STEPS * (3 if compiles else 1)
        found = timing.measure(self._work.next_step, self.group, self._work.warm_up, count)
        self._warm = True
        reading = Reading(step_seconds=found.steps, figures=self._work.figures())
        compiled = compiles and isinstance(self._work, Loop)
        return (
            reading.replace(compile_seconds=found.warm_up_excess, recompiles=found.recompiles) if compiled else reading
        )

    def rehearse(self) -> Reading:
        self._steps(self._work.warm_up + MOST_TIMED_STEPS)
        self._warm = True
        return Reading()

    def meter(self) -> Reading:
        if not self._warm:
            self._steps(self._work.warm_up)
        placement = self._launch.placement
        sharers = (
            math.ceil(placement.ranks / placement.nodes / torch.cuda.device_count()) if placement.shared_gpu else 1
        )
        count = 1 if self._work.one_step_suffices else 2
        peaks = memory.measure(lambda: self._steps(count), self.group.device, self._launch.idle, sharers)
        if not isinstance(self._work, Loop):
            return Reading(memory=peaks, traffic=self._traffic())
        flows: list[Flow] = []
        held = footprint.measure(self._work, lambda: flows.extend(self._traffic()))
        return Reading(memory=peaks, traffic=tuple(flows), footprint=held)

    def count(self) -> Reading:
        return Reading(effort=footprint.effort(self._work) if isinstance(self._work, Loop) else None)

    def _traffic(self) -> tuple[Flow, ...]:
        step = self._work.next_step()
        with self._counting() as collectives:
            step()
            self.group.synchronize()
        return traffic.flows(collectives)

    def _counting(self) -> contextlib.AbstractContextManager[list[traffic.Collective]]:
        if self._launch.placement.backend == "nccl":
            return nccl_log.counting(self._nccl_log, self.group.rank)
        return dispatcher.counting()

    def _steps(self, count: int) -> None:
        for _ in range(count):
            self._work.next_step()()
