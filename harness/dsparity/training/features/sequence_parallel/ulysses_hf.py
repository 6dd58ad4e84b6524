"""`UlyssesSPAttentionHF`, with its data-loader adapter."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.models import IGNORED, Llama
from dsparity.schemas.training import Training
from dsparity.training.features.feature import BuildModel, Feature, Forward, Result
from dsparity.training.features.sequence_parallel import method_trait, uses
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dsparity.parity.replay import Batch


class UlyssesHf(Feature):
    traits = (
        method_trait(
            "ulysses-hf",
            "UlyssesSPAttentionHF on a Llama",
            {},
            model=Llama(),
            only_with=("clipping", "checkpointing", "resume"),
        ),
    )

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        assert training.sequence is not None and isinstance(training.model, Llama)
        self._sequence, self._model = training.sequence, training.model

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return uses(training, "ulysses-hf")

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        config["sequence_parallel_size"] = self._sequence.size

    def require(self, tree: Tree) -> None:
        marks.require_name(tree, "runtime/sequence_parallel/ulysses_sp.py", "UlyssesSPAttentionHF")

    def build_model(self, inner: BuildModel) -> nn.Module:
        from deepspeed.runtime.sequence_parallel.ulysses_sp import UlyssesSPAttentionHF

        model: Any = inner()
        folder = f"./model-{self.rank.group.rank}"  # every version takes a path, and only some a model
        model.llama.config.save_pretrained(folder)
        register = UlyssesSPAttentionHF.register_with_transformers
        self._mpu = register(
            model_name_or_path=folder,
            core_attn_implementation="sdpa",
            sequence_parallel_size=self._sequence.size,
            micro_batch_size=self._model.batch,
            seq_length_is_variable=True,
            # Versions that lack `seq_length` require `max_length`.
            **{} if "seq_length" in inspect.signature(register).parameters else {"max_length": self._model.length},
        )
        return model

    def initialize(self, arguments: dict[str, Any]) -> None:
        arguments["mpu"] = self._mpu

    def start(self) -> None:
        from deepspeed.runtime.sequence_parallel.ulysses_sp import UlyssesSPDataLoaderAdapter

        group, size = self.rank.group, self._sequence.size
        self._group, position = self._mpu.get_sequence_parallel_group(), self.rank.mesh.position(group.rank, "sequence")
        self._slices = UlyssesSPDataLoaderAdapter(
            self._own_batches(position), position, self._group, size, group.device
        )

    def feed(self, batch: Batch) -> Batch:
        """The adapter's slice of the same batch."""
        inputs = {name: tensor.to(self.rank.group.device).contiguous() for name, tensor in next(self._slices).items()}
        return inputs | {"labels": inputs["shift_labels"]}

    def forward(self, inner: Forward) -> Forward:
        import torch
        import torch.distributed as dist
        import torch.distributed.nn.functional as differentiable

        def over_the_sequence(batch: Batch) -> tuple[Tensor, Result]:
            local, (_, output) = inner(batch)
            own_count = (batch["shift_labels"] != IGNORED).sum()
            count = own_count.clone()
            dist.all_reduce(count, group=self._group)
            part = local * own_count / count
            if self._sequence.gathered_loss:
                loss = torch.stack(differentiable.all_gather(part, group=self._group)).sum()
                return loss, (loss.detach(), output)
            loss = part.detach().clone()
            dist.all_reduce(loss, group=self._group)
            return part, (loss, output)

        return over_the_sequence

    def _own_batches(self, position: int) -> Iterator[Batch]:
        """The adapter gives the group each rank's batch in turn, so a rank loads every n-th of the replica's."""
        from dsparity.training.models import llama, registry

        replica = self.rank.mesh.replica(self.rank.group.rank)
        stream = (
            batch
            for step in itertools.count(max(self.rank.segment.first, 1))
            for batch in registry.micro_batches(self.training, self.rank.seed, step, replica)
        )
        for batch in itertools.islice(stream, position, None, self._sequence.size):
            yield batch | {"position_ids": llama.positions(batch)}
