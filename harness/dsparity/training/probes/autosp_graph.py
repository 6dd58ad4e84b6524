"""AutoSP's passes on a Llama's FX graph, which is then interpreted, not compiled."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from dsparity.capture.internals import Internals
from dsparity.parity.dtypes import FP32_ROUNDOFF
from dsparity.parity.replay import StayInFloat64
from dsparity.parity.rule import Checker, Triple
from dsparity.schemas.models import Llama
from dsparity.schemas.verdict import Claim
from dsparity.training.features.parallelism import autosp
from dsparity.training.loops.work import Context
from dsparity.training.models import llama, seeding
from dsparity.training.models import registry as models
from dsparity.training.probes.probe import ProbeWork
from dsparity.versions import marks

_TAGGED = ("input_ids", "labels", "position_ids")

internals = Internals(
    __name__,
    apply_autosp="deepspeed.compile.passes.sp_compile:apply_autosp",
    find_input_ids="deepspeed.compile.util:get_input_id_node",
    find_labels="deepspeed.compile.util:get_label_id_node",
    find_position_ids="deepspeed.compile.util:get_position_id_node",
    all_to_all="autosp.all_to_all",
)


class AutoSpGraph(ProbeWork):
    """All the ranks share one batch. A step runs the passes on a fresh copy of the captured graph."""

    warm_up = 1

    def __init__(self, context: Context, model: dict[str, Any]) -> None:
        marks.require_key(context.tree, "autosp")
        autosp.make_ready(context.group.device.type)
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
        self._group, self._spec = context.group, Llama.model_validate(model)
        self._model = models.seeded(self._spec, context.seed).to(self._group.device)
        batch = llama.batch(self._spec, seeding.generator(context.seed, "graph"))
        batch["position_ids"] = llama.positions(batch)
        batch["attention_mask"] = torch.ones_like(batch["input_ids"])
        self._batch = {name: tensor.to(self._group.device) for name, tensor in batch.items()}
        self._passes = internals.find("apply_autosp")
        self._seconds: list[float] = []
        self._capture()

    def next_step(self) -> Callable[[], GraphModule]:
        module = GraphModule(self._captured, copy.deepcopy(self._captured.graph))

        def step() -> GraphModule:
            start = time.perf_counter()
            self._passes(module, self._examples, sp_size=self._group.size, dp_size=1)
            self._seconds.append(time.perf_counter() - start)
            return module

        return step

    def figures(self) -> dict[str, float]:
        return {"passes_seconds": statistics.median(self._seconds[self.warm_up :])}

    def check(self, checker: Checker) -> list[Claim]:
        claims = list(self._tags())
        module = self.next_step()()
        claims += self._all_to_alls(module)
        if self._group.any(not all(claim.holds for claim in claims)):
            return claims
        recorder = Interpreter(module, garbage_collect_values=False)
        with torch.no_grad():
            try:
                outputs = recorder.run(*self._arguments)
            except RuntimeError as error:
                # The captured graph ran on these arguments, so the passes broke it, though no frame is DeepSpeed's.
                text = str(error).splitlines()[0]
                checker.fault("graph-raises", f"the graph that the passes left raised {text}", "crash", error=text)
                return claims
            yardstick_BSV = self._model(**self._batch)[1]
            with StayInFloat64():
                reference_BSV = copy.deepcopy(self._model).double()(**self._batch)[1]
        logits_BSV = next((output for output in outputs if output.dim() == 3), None)
        triple = Triple(logits_BSV, self._share(reference_BSV), self._share(yardstick_BSV))
        checker.compare("output", {f"rank {self._group.rank}'s logits": triple}, FP32_ROUNDOFF)
        return [*claims, *self._shards(module, recorder.env)]

    def _capture(self) -> None:
        def backend(module: GraphModule, examples: list[Any]) -> Callable[..., Any]:
            self._captured, self._examples = module, list(examples)

            def run(*arguments: Any) -> Any:
                self._arguments = arguments
                return module(*arguments)

            return run

        torch.compile(self._model, backend=backend, fullgraph=True, dynamic=True)(**autosp.tagged(self._batch))

    def _tags(self) -> Iterator[Claim]:
        inputs = [node for node in self._captured.graph.nodes if node.op == "placeholder"]
        given = dict(zip(inputs, self._arguments, strict=True))
        symbols = {str(node.meta["example_value"]) for node in inputs if isinstance(given[node], int)}
        for name in _TAGGED:
            node = internals.find(f"find_{name}")(self._captured)
            found = given.get(node) is self._batch[name]
            yield Claim.of(f"the tag of {name} leads to that input", found, node)
            if found:
                length = node.meta["example_value"].shape[1]
                symbolic = isinstance(length, torch.SymInt) and str(length) in symbols
                yield Claim.of(f"the length of {name} is a symbol that the graph takes as an input", symbolic, length)

    def _all_to_alls(self, module: GraphModule) -> Iterator[Claim]:
        exchange = internals.operator("all_to_all")
        attentions = _calls(module, F.scaled_dot_product_attention)
        yield Claim.of("the graph has one attention a layer", len(attentions) == self._spec.layers, len(attentions))
        bare = {
            node.name
            for node in attentions
            if any(neighbour.target != exchange for neighbour in (*node.all_input_nodes[:3], *node.users))
        }
        yield Claim.of(
            "each attention has all-to-alls on its query, key, value and output", not bare, f"{bare} without"
        )

    def _shards(self, module: GraphModule, values: dict[Node, Any]) -> Iterator[Claim]:
        spec, size = self._spec, self._group.size
        for name in ("input_ids", "position_ids"):
            # Reading a tensor's size is no use of its values.
            users = internals.find(f"find_{name}")(module).users
            read = [values[user] for user in users if isinstance(values[user], Tensor)]
            sharded = bool(read) and all(torch.equal(value, self._share(self._batch[name])) for value in read)
            shapes = {tuple(value.shape) for value in read}
            yield Claim.of(f"the graph reads only this rank's share of {name}", sharded, shapes or "no use")
        targets = {values[node.all_input_nodes[1]].numel() for node in _calls(module, F.cross_entropy)}
        share = spec.batch * spec.length // size
        yield Claim.of("the loss reads only this rank's share of the labels", targets == {share}, targets or "no loss")
        queries = {tuple(values[node].shape[1:3]) for node in _calls(module, F.scaled_dot_product_attention)}
        split = queries == {(spec.heads // size, spec.length)}
        yield Claim.of("each attention has the whole sequence and a share of the heads", split, queries)

    def _share(self, whole: Tensor) -> Tensor:
        return whole.chunk(self._group.size, dim=1)[self._group.rank]


def _calls(module: GraphModule, function: Callable[..., Any]) -> list[Node]:
    return [node for node in module.graph.nodes if node.target is function]
