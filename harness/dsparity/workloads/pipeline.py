"""The `Blocks` model cut into two pipeline stages. Neighbouring ranks hold one replica between them."""

from collections.abc import Iterator
from typing import Any, TypeVar

import torch.distributed as dist
from deepspeed.pipe import PipelineModule
from deepspeed.runtime.pipe.topology import ProcessTopology
from torch import Tensor, nn

from dsparity.parity.replay import Batch
from dsparity.parity.snapshot import RankView
from dsparity.workloads import blocks
from dsparity.workloads.engine import EngineTrainer
from dsparity.workloads.trainer import Result, copy

Item = TypeVar("Item")


class PipelineTrainer(EngineTrainer):
    def build_model(self) -> nn.Module:
        whole = super().build_model()
        assert isinstance(whole, blocks.Network)
        self._results: list[Result] = []
        model = PipelineModule(
            [whole.embedding, blocks.widen, *whole.blocks, whole.head],
            topology=ProcessTopology(axes=["data", "pipe"], dims=[self.context.group.size // 2, 2]),
            loss_fn=self._loss,
            partition_method="uniform",
        )
        names = {parameter: name for name, parameter in whole.named_parameters()}
        self._held = {names[parameter]: parameter for parameter in model.parameters()}
        return model

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        return iter(self._held.items())

    def step(self, micro_batches: list[Batch]) -> list[Result]:
        self._results = []
        self.engine.train_batch(iter([(batch["tokens"], batch["labels"]) for batch in micro_batches]))
        return self._results

    def view(self, results: list[Result], checksums: dict[str, int]) -> RankView:
        return super().view(self._of_both_stages([(copy(loss), copy(output)) for loss, output in results]), checksums)

    def weights(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        return iter(self._of_both_stages([(name, copy(one), copy(other)) for name, one, other in super().weights()]))

    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        return iter(self._of_both_stages([(name, [*map(copy, moments)]) for name, moments in super().moments()]))

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        loss = blocks.cross_entropy(logits, labels)
        self._results.append((loss.detach().clone(), logits.detach()))
        return loss

    def _of_both_stages(self, items: list[Item]) -> list[Item]:
        group = self.context.group
        everyone: list[Any] = [None] * group.size
        dist.all_gather_object(everyone, items, group=group.side)
        first = group.rank - group.rank % 2
        return everyone[first] + everyone[first + 1]
