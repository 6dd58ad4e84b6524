"""The pass that adds gathers and releases, and then the scheduler, on graphs that torch has traced from layers."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.fx import Graph
from torch.fx.experimental.proxy_tensor import make_fx

from dsparity.parity.rule import Checker
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.models import seeding
from dsparity.training.probes.probe import ProbeWork
from dsparity.training.probes.schedule import layers
from dsparity.training.probes.schedule.graphs import GRAPH_ID
from dsparity.training.probes.schedule.layers import WIDTH, Layer
from dsparity.training.probes.schedule.machine import Machine
from dsparity.training.probes.schedule.private_names import internals
from dsparity.training.probes.schedule.runtime import DEVICE_BYTES, Runtime

_STACKS = 2


class Gathers(ProbeWork):
    def __init__(self, context: Context, kind: str) -> None:
        self._runtime, self._stacks = Runtime(context), layers.stacks(kind, _STACKS, context.seed)
        #: Otherwise a release only empties the tensor, and its views keep the memory.
        self._frees_views = "storage()" in internals.source(context.tree.package, "dc_stage3")
        self._random = seeding.generator(context.seed, "gathers")

    def check(self, checker: Checker) -> list[Claim]:
        gathers = 0
        for stack in self._stacks:
            shapes = [*(shape for layer in stack.values() for shape in layer.shapes), (WIDTH,) * 3]
            inputs = [torch.randn(shape, generator=self._random).requires_grad_() for shape in shapes]
            for name, graph in _passes(stack.values(), inputs).items():
                compiled = _compiled(copy.deepcopy(graph), inputs)
                gathers += sum(node.target == internals.operator("gather") for node in compiled.nodes)
                for symptom, words in dict.fromkeys(_faults(graph, Machine(compiled, self._frees_views), inputs)):
                    where = ", then ".join(stack)
                    checker.fault(symptom, f"in the {name} pass of {where}, {words}", "path", seen=words)
        return [Claim.of("the pass adds gathers", gathers > 0, "none")]


def _passes(stack: Iterable[Layer], inputs: Sequence[Tensor]) -> dict[str, Graph]:
    """The backward pass recomputes all that it needs, so the forward one saves only the weights for it."""

    def forward(*inputs: Tensor) -> tuple[Tensor, ...]:
        weights, hidden_BSW = iter(inputs), inputs[-1]
        for layer in stack:
            hidden_BSW = layer.apply(hidden_BSW, *itertools.islice(weights, len(layer.shapes))).tanh()
        return (hidden_BSW,)

    def backward(*inputs: Tensor) -> tuple[Tensor, ...]:
        gradients = torch.autograd.grad(forward(*inputs)[0].sum(), inputs, allow_unused=True)
        return tuple(one for one in gradients if one is not None)

    forth, back = (make_fx(one)(*inputs).graph for one in (forward, backward))
    for graph in (forth, back):
        graph.eliminate_dead_code()
    pairs = zip(*(graph.find_nodes(op="placeholder")[:-1] for graph in (forth, back)), strict=True)
    (output,) = forth.find_nodes(op="output")
    output.args = ((*output.args[0], *(one for one, later in pairs if later.users)),)
    return {"forward": forth, "backward": back}


def _compiled(graph: Graph, inputs: Sequence[Tensor]) -> Graph:
    indices = [(index, index, one.shape) for index, one in enumerate(inputs[:-1])]
    manager = internals.find("ParameterManager")(graph, inputs, indices)
    weights = graph.find_nodes(op="placeholder")[:-1]
    graph = internals.find("add_gather_and_release")(GRAPH_ID, graph, manager, weights)
    for node in graph.nodes:
        size = getattr(node.meta.get("val"), "nbytes", 0)
        node.meta |= {"device_time": 1.0, "wall_time": 1.0, "tensor_size": size}
    scheduled: Graph = internals.find("fast_free_schedule")(graph, DEVICE_BYTES, 0, debug_log=False)
    return scheduled


def _faults(graph: Graph, machine: Machine, inputs: Sequence[Tensor]) -> Iterator[tuple[str, str]]:
    inputs = [one.detach() for one in inputs]
    wanted = Machine(graph).run(*inputs)
    machine.take_as_shards(inputs[:-1])
    try:
        found = machine.run(*inputs)
    except RuntimeError as error:
        yield "graph-raises", f"the graph raises: {str(error).splitlines()[0]}"
        return
    yield from machine.faults
    if not (machine.faults or (len(found) == len(wanted) and all(map(torch.equal, found, wanted)))):
        yield "wrong", "the results change when the weights are gathered"
    if machine.held:
        yield "gathered", "a weight is never released"
