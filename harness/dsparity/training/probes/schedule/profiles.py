"""What DeepCompile does when profiling has failed part of the way through a graph."""

import abc
import functools
import itertools
from collections.abc import Callable
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch.fx import Graph, GraphModule

from dsparity.meters import dispatcher
from dsparity.parity.rule import Checker
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.probes.probe import ProbeWork
from dsparity.training.probes.schedule import graphs, plans
from dsparity.training.probes.schedule.graphs import GRAPH_ID
from dsparity.training.probes.schedule.private_names import internals
from dsparity.training.probes.schedule.runtime import Runtime, require_word
from dsparity.training.probes.schedule.scheduler import SchedulerWork

_PARAMETERS = 10
#: What the scheduler and the later passes read from a node.
_MEASURES = ("device_time", "wall_time", "tensor_size", "alloc_mem", "max_mem")
_DIRECTIONS = {"forward": False, "backward": True}


def _require(context: Context) -> None:
    require_word(context.tree, "incomplete", "does not track incomplete profiles")


def _half_profiled(plan: plans.Plan) -> Graph:
    graph = graphs.build(plan)
    for node in list(graph.nodes)[len(graph.nodes) // 2 :]:
        node.meta.clear()
    return graph


class Backfill(SchedulerWork):
    """The profiler stopped halfway. What it measured stays, the rest is zero, and the graph can be scheduled."""

    def __init__(self, context: Context) -> None:
        _require(context)
        super().__init__(context, plans.tangle(_PARAMETERS, context.seed))
        self._backfill, self._is_incomplete = map(internals.find, ("backfill_profile", "is_profile_incomplete"))

    def graph(self) -> Graph:
        graph = _half_profiled(self.plan)
        self._backfill(graph)
        return graph

    def check(self, checker: Checker) -> list[Claim]:
        graph = self.graph()
        for measured, node in zip(_half_profiled(self.plan).nodes, graph.nodes, strict=True):
            for key in _MEASURES:
                if (found := node.meta.get(key)) != (expected := measured.meta.get(key, 0)):
                    checker.fault("backfill", f"after the backfill, {key} of {node.name} is {found}, not {expected}")
        if not self._is_incomplete(graph):
            checker.fault("backfill", "a backfilled graph is not marked incomplete", kind="path")
        if not checker.judgement().faults:
            graphs.judge(checker, self.plan, self.schedule(graph), self.context.seed)
        marked = self._is_incomplete(graphs.build(self.plan))
        return [Claim.of("a graph that needed no backfill is not marked incomplete", not marked, "the mark")]


class _Pass(ProbeWork):
    """A profile-guided pass. It must act on a whole profile, or its leaving a broken one alone would prove nothing.

    `gap` is the profile that is incomplete: `operators` or `memory`.
    """

    name: str

    def __init__(self, context: Context, gap: str) -> None:
        _require(context)
        self.runtime, self._gap = Runtime(context), gap
        self._plan = plans.tangle(_PARAMETERS, context.seed)
        self._pass = internals.find(self.name)
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)

    @abc.abstractmethod
    def effect(self, broken: str | None, direction: str) -> str | None:
        """Run the pass with a gap in the profile of the `broken` direction, and say what it did, if anything."""

    def next_step(self) -> Callable[[], object]:
        return self.prepared(None, backward=True)[1]

    def check(self, checker: Checker) -> list[Claim]:
        claims = []
        for direction in _DIRECTIONS:
            if effect := self.effect(direction, direction):
                gap = f"the {direction} profile of {self._gap} is incomplete"
                checker.fault("acted-on-gap", f"{self.name} {effect}, though {gap}", kind="path")
            acted = self.effect(None, direction) is not None
            claims.append(Claim.of(f"{self.name} acts on a complete profile", acted, "no change"))
        return claims

    def prepared(self, broken: str | None, backward: bool) -> tuple[GraphModule, Callable[[], GraphModule]]:
        """The graph to be changed, and the call of the pass on it."""
        profiles = {GRAPH_ID: internals.find("ProfilingResult")(needs_backward=True)}
        modules = {}
        for direction, is_backward in _DIRECTIONS.items():
            gap = self._gap if direction == broken else None
            graph = graphs.build(self._plan, profiled=gap != "operators")
            if gap == "operators":
                internals.find("backfill_profile")(graph)
            memory = [] if gap == "memory" else [(node.name, 2**20, 0, 2**21) for node in graph.nodes]
            internals.find("record_profile")(GRAPH_ID, graph, memory, is_backward, profiles, gap != "memory")
            modules[is_backward] = GraphModule(torch.nn.Module(), graph)
        module, managers = modules[backward], {GRAPH_ID: self._manager(modules[False].graph)}
        arguments = (module, GRAPH_ID, [(GRAPH_ID, True)], profiles, tuple, 0.0, managers, backward)
        return module, functools.partial(self._pass, *arguments)

    def _manager(self, graph: Graph) -> Any:
        shapes = [torch.Size((parameter.rows, plans.WIDTH)) for parameter in self._plan.parameters]
        shards = [torch.empty(0) for _ in shapes]
        for shard, shape in zip(shards, shapes, strict=True):
            vars(shard).update(ds_persist=False, ds_shape=shape)
        indices = [(index, index, shape) for index, shape in enumerate(shapes)]
        return internals.find("ParameterManager")(graph, shards, indices)


class Prefetch(_Pass):
    name = "schedule_prefetch"

    def __init__(self, context: Context, gap: str) -> None:
        super().__init__(context, gap)
        # DeepSpeed's own predictor first times all-gathers of gigabytes on the GPU.
        internals.replace("create_predictor", lambda: lambda size: 1e-5 + size / 1e10)

    def effect(self, broken: str | None, direction: str) -> str | None:
        module, run = self.prepared(broken, _DIRECTIONS[direction])
        before = str(module.graph)
        return None if str((run() or module).graph) == before else "changed the graph"


class SelectiveGather(_Pass):
    name = "selective_gather"

    def effect(self, broken: str | None, direction: str) -> str | None:
        self.runtime.persistent.clear()
        self.prepared(broken, backward=True)[1]()  # it decides on the backward graph, by both profiles
        return f"made {count} parameters persistent" if (count := len(self.runtime.persistent)) else None


class Agreement(ProbeWork):
    """Every pattern of ranks whose memory profile failed. Without `grouped`, DeepSpeed has no process group."""

    def __init__(self, context: Context, grouped: bool) -> None:
        _require(context)
        self._group, self._grouped, self._runtime = context.group, grouped, Runtime(context)
        self._agree = internals.find("agree_on_profile")
        if grouped:
            deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)

    def next_step(self) -> Callable[[], object]:
        return functools.partial(self._agree, True)

    def check(self, checker: Checker) -> list[Claim]:
        rank = self._group.rank
        with dispatcher.counting() as collectives:
            for complete in itertools.product((True, False), repeat=self._group.size):
                if (answer := self._agree(complete[rank])) != all(complete):
                    verdict = "complete" if answer else "incomplete"
                    checker.fault(
                        "disagreement",
                        f"rank {rank} calls the profile {verdict} when the ranks report {complete}",
                        kind="path",
                    )
        seen = f"{len(collectives)} collectives"
        if self._grouped:
            return [Claim.of("the ranks agree through a collective", bool(collectives), seen)]
        return [Claim.of("no collective is issued without a process group", not collectives, seen)]
