"""The `Blocks` model cut into two pipeline stages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import Batch
from dsparity.schemas.measurement import Traffic
from dsparity.schemas.mesh import Layout
from dsparity.schemas.trait import Trait, awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import BuildModel, Hooks, Result, Step, overrides
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor, nn


class Pipeline(Hooks):
    def build_model(self, inner: BuildModel) -> nn.Module:
        from deepspeed.pipe import PipelineModule
        from deepspeed.runtime.pipe.topology import ProcessTopology

        from dsparity.parity.pieces import Piece
        from dsparity.training.models import blocks

        def loss_of(logits: Tensor, labels: Tensor) -> Tensor:
            loss = blocks.cross_entropy(logits, labels)
            self._results.append((loss.detach().clone(), logits.detach()))
            return loss

        whole, options, stages = inner(), self.training.model_options, self.mesh.size("pipeline")
        assert isinstance(whole, blocks.Network)
        self._results: list[Result] = []
        first, last = _tied_ends(whole.embedding) if "tied" in options else (whole.embedding, whole.head)
        model = PipelineModule(
            [first, blocks.widen, *whole.blocks, last],
            topology=ProcessTopology(axes=["data", "pipe"], dims=[self.rank.group.size // stages, stages]),
            loss_fn=loss_of,
            partition_method="uniform",
            activation_checkpoint_interval=2 if "checkpointing" in options else 0,
            checkpointable_layers=["Block"],  # reentrant checkpointing gives an embedding no gradient
        )
        names = {parameter: name for name, parameter in whole.named_parameters()}
        self.rank.parameters = {names[parameter]: parameter for parameter in model.parameters()}
        self.rank.pieces = {name: Piece(name) for name in self.rank.parameters}
        return model

    def step(self, inner: Step) -> Step:
        def train_batch(micro_batches: list[Batch]) -> list[Result]:
            pairs = [(batch["tokens"], batch["labels"]) for batch in micro_batches]
            if self.training.has("evaluation"):
                self.engine.eval_batch(reversed(pairs))
            if self.training.has("short-evaluation"):
                self.engine.eval_batch(iter(pairs[:1]), num_micro_batches=1)
            self._results = []
            self.engine.train_batch(iter(pairs))
            return self._results

        return train_batch

    def evidence(self) -> Iterator[Claim]:
        held, count = sum(one.numel() for one in self.rank.parameters.values()), self.training.model.parameters
        yield Claim.of("a rank holds one stage of the pipeline", held < 0.75 * count, f"{held:,} of {count:,} elements")


class PipelineTraffic(Expects):
    output_layout = Layout("pipeline")

    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        yield Claim.of("activations and their gradients pass between the stages", traffic.elements("send") > 0, traffic)


def skipped(features: Iterable[Feature]) -> Iterator[Trait]:
    """Those that act within the engine's usual step, whose place `train_batch` takes. It does its own evaluation."""
    lost = {"before_step", "forward", "backward", "micro_batch", "before_update", "step"}
    for one in features:
        if one.hooks is Pipeline:
            lost.remove("step")  # later ones wrap it
        elif one.trait and one.hooks and one.trait.name != "evaluation" and lost & overrides(one.hooks, Hooks):
            yield one.trait


def _tied_ends(embedding: nn.Embedding) -> list[Any]:
    """Each stage holds a copy of the one weight, and DeepSpeed must keep the two alike."""
    import torch.nn.functional as F
    from deepspeed.pipe import TiedLayerSpec

    class Built(TiedLayerSpec):
        def build(self, log: bool = False) -> nn.Module:
            return embedding

    def as_the_head(layer: nn.Embedding, hidden_BSW: Tensor) -> Tensor:
        return F.linear(hidden_BSW, layer.weight)

    return [Built("embedding", type(embedding), forward_fn=forward) for forward in (None, as_the_head)]


FEATURES = (
    Feature(
        Trait(
            "pipeline",
            "two pipeline stages",
            {"pipeline": True},
            needs="stage0|stage1",
            excluded="its engine has a loop of its own",
            any_model=False,
            tried_with=(
                "stage0",
                *(
                    f"stage{stage} accumulation{more}"
                    for stage in (0, 1)
                    for more in ("", " bf16", " pipeline clipping")
                ),
                "stage1 accumulation fp16",
                "stage1 accumulation pipeline resume",
                *(
                    f"stage{stage} accumulation tied{more}"
                    for stage in (0, 1)
                    for more in ("", " bf16 pipeline clipping")
                ),
                *(
                    f"stage1 accumulation {more}"
                    for more in (
                        "tied pipeline resume",
                        "checkpointing",
                        "pipeline evaluation",
                        "tied frozen-embedding",
                    )
                ),
            ),
        ),
        when=lambda training: training.pipeline,
        related=(
            awkward_option(
                "short-evaluation",
                "an evaluation of fewer micro-batches than a step has",
                "stage1 accumulation pipeline",
                needs="pipeline",
            ),
        ),
        refusals={"stage2|stage3 accumulation pipeline": "*incompatible with pipeline parallelism*"},
        hooks=Pipeline,
        expects=PipelineTraffic,
        exempt=(Invariant.WHOLE_MODEL,),
    ),
)
