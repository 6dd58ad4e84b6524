"""Inductor must never put another value in the buffer that the graph-safe RNG operator returns."""

import functools
from collections.abc import Callable

import torch
from torch._inductor.debug import DebugContext
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch._prims.rng_prims import graphsafe_run_with_rng_state
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from dsparity.parity.rule import Checker
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.probes.probe import ProbeWork
from dsparity.training.probes.schedule.private_names import internals
from dsparity.training.probes.schedule.runtime import Runtime, require_word


class RngOutputs(ProbeWork):
    """Inductor itself lowers a graph after `register_custom_ops`. No code is generated."""

    def __init__(self, context: Context) -> None:
        require_word(context.tree, "graphsafe", "has no lowering of its own for the graph-safe RNG operator")
        self._runtime = Runtime(context)
        internals.find("register_custom_ops")()

    def next_step(self) -> Callable[[], object]:
        return functools.partial(_protected_outputs, _module())

    def check(self, checker: Checker) -> list[Claim]:
        noise, product = _protected_outputs(_module())
        if not noise:
            checker.fault("reused", "Inductor may reuse the output of the graph-safe RNG operator", kind="path")
        return [Claim.of("an ordinary operator's output may still be reused", not product, "it protected too")]


def _module() -> GraphModule:
    graph = Graph()
    matrix = graph.placeholder("matrix")
    noise = graph.call_function(
        graphsafe_run_with_rng_state, (torch.ops.aten.rand_like.default, matrix), {"rng_state": None}
    )
    graph.output((noise, graph.call_function(torch.ops.aten.mm.default, (matrix, matrix))))
    return GraphModule(torch.nn.Module(), graph)


def _protected_outputs(module: GraphModule) -> list[bool]:
    """For each output, whether its buffer is among those that are never reused."""
    mode = FakeTensorMode(shape_env=ShapeEnv())
    matrix = mode.from_tensor(torch.empty(8, 8), static_shapes=True)
    FakeTensorProp(module, mode).propagate_dont_convert_inputs(matrix)
    lowering = GraphLowering(module, [matrix], shape_env=mode.shape_env)
    with V.set_fake_mode(mode), V.set_graph_handler(lowering), V.set_debug_handler(DebugContext()):
        lowering.run(matrix)
        return [output.get_name() in lowering.never_reuse_buffers for output in lowering.graph_outputs]
