"""A plan as an FX graph of gather, wait, use and release nodes, and the reading of such a graph."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from dsparity.parity.dtypes import FP32_ROUNDOFF
from dsparity.parity.rule import Checker, Triple
from dsparity.training.models import seeding
from dsparity.training.probes.schedule.machine import Machine
from dsparity.training.probes.schedule.plans import WIDTH, Plan
from dsparity.training.probes.schedule.private_names import internals

GRAPH_ID = 0


def compute(inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """A use. Every operand shows in the result, and rounding errors do not grow along a chain."""
    result = torch.stack(list(inputs)).mean(0).roll(1)
    for weight in weights:
        result = result + weight.mean(0)
    return result


def gather_name(parameter: int) -> str:
    """DeepSpeed tells some nodes by how their names begin, so these begin as its own do."""
    return f"allgather_ds_param_p{parameter}"


def wait_name(parameter: int) -> str:
    return f"wait_allgather_ds_param_p{parameter}"


def release_name(parameter: int, use: int) -> str:
    return f"release_ds_param_p{parameter}_u{use}"


def build(plan: Plan, profiled: bool = True) -> Graph:
    """As the ZeRO-3 pass leaves a graph: every gather as early as it can be, and a release on each use's result."""
    gather, wait, release = map(internals.operator, ("gather", "wait", "release"))
    graph, users = Graph(), plan.users()
    shards = [graph.placeholder(f"p{index}") for index in range(len(plan.parameters))]
    start = graph.placeholder("start")
    ready: dict[int, Node] = {}
    results: list[Node] = []
    costs: dict[Node, tuple[float, int]] = {}

    def call(name: str, target: Any, *arguments: Any) -> Node:
        return graph.create_node("call_function", target, arguments, name=name)

    def gather_those_after(use: int | None) -> None:
        for index, parameter in enumerate(plan.parameters):
            if parameter.after == use:
                shard = shards[index] if use is None else call(f"late_p{index}", torch.add, shards[index], results[use])
                pending = call(gather_name(index), gather, shard, GRAPH_ID, index)
                ready[index] = call(wait_name(index), wait, pending, GRAPH_ID, index)
                costs[pending] = (0.1, parameter.bytes)

    gather_those_after(None)
    for index, use in enumerate(plan.uses):
        inputs = [results[earlier] for earlier in use.inputs] or [start]
        result = call(f"use_u{index}", compute, inputs, [ready[parameter] for parameter in use.parameters])
        costs[result] = (use.milliseconds, WIDTH * 4)
        for parameter in use.parameters:
            result = call(release_name(parameter, index), release, result, GRAPH_ID, parameter, len(users[parameter]))
        results.append(result)
        gather_those_after(index)
    graph.output(tuple(result for result in results if not result.users))

    for node in graph.nodes if profiled else ():
        milliseconds, size = costs.get(node, (0.0, 0))
        node.meta |= {"device_time": milliseconds, "wall_time": milliseconds, "tensor_size": size}
    return graph


def judge(checker: Checker, plan: Plan, scheduled: Graph, seed: int) -> None:
    """The scheduled graph has the plan's nodes in a lawful order, and gives the unscheduled graph's outputs."""
    original = build(plan)
    disorders = list(_disorders(plan, original, scheduled))
    for symptom, message in disorders:
        checker.fault(symptom, message, "path")
    if disorders:
        return
    actual = _outputs(plan, scheduled, seed, torch.float32)
    reference, yardstick = (_outputs(plan, original, seed, dtype) for dtype in (torch.float64, torch.float32))
    checker.compare("output", {"the scheduled graph": Triple(actual, reference, yardstick)}, FP32_ROUNDOFF)


def peak_gathered_bytes(plan: Plan, graph: Graph) -> int:
    """A parameter counts from its gather to its last release."""
    gather, release = internals.operator("gather"), internals.operator("release")
    pending = [len(users) for users in plan.users()]
    held = peak = 0
    for node in graph.nodes:
        if node.target == gather:
            held += plan.parameters[node.args[2]].bytes
            peak = max(peak, held)
        elif node.target == release:
            pending[node.args[2]] -= 1
            held -= 0 if pending[node.args[2]] else plan.parameters[node.args[2]].bytes
    return peak


def positions(graph: Graph) -> dict[str, int]:
    return {node.name: index for index, node in enumerate(graph.nodes)}


def _disorders(plan: Plan, original: Graph, scheduled: Graph) -> Iterator[tuple[str, str]]:
    position, expected = positions(scheduled), positions(original)
    if position.keys() != expected.keys():
        yield from (("node-lost", f"the schedule lacks {name}") for name in expected if name not in position)
        yield from (("node-gained", f"the schedule has gained {name}") for name in position if name not in expected)
        return
    for parameter, users in enumerate(plan.users()):
        for use in users:
            life = (gather_name(parameter), wait_name(parameter), f"use_u{use}", release_name(parameter, use))
            for earlier, later in pairwise(life):
                if position[later] < position[earlier]:
                    yield "disorder", f"the schedule has {later} before {earlier}"


def _outputs(plan: Plan, graph: Graph, seed: int, dtype: torch.dtype) -> Tensor:
    random = seeding.generator(seed, "schedule")
    shapes = [*((parameter.rows, WIDTH) for parameter in plan.parameters), (WIDTH,)]
    return torch.stack(Machine(graph).run(*(torch.randn(shape, generator=random).to(dtype) for shape in shapes)))
