"""`UlyssesSPAttentionHF`, with its data-loader adapter."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import Batch
from dsparity.schemas.models import IGNORED, Llama
from dsparity.training.features.hooks import BuildModel, Forward, Hooks, Result
from dsparity.training.features.parallelism.sequence import method_trait, uses
from dsparity.training.features.spec import Feature, needs_name

if TYPE_CHECKING:
    from torch import Tensor, nn


class UlyssesHf(Hooks):
    def prepare(self) -> None:
        self._sequence: Any = self.training.sequence
        self._model: Any = self.training.model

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
        self._group, position = self._mpu.get_sequence_parallel_group(), self.mesh.position(group.rank, "sequence")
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
        from dsparity.training.models import llama

        replica, steps = self.mesh.replica(self.rank.group.rank), itertools.count(max(self.rank.segment.first, 1))
        stream = (batch for step in steps for batch in self.rank.batches(step, replica))
        for batch in itertools.islice(stream, position, None, self._sequence.size):
            yield batch | {"position_ids": llama.positions(batch)}


FEATURES = (
    Feature(
        method_trait(
            "ulysses-hf",
            "UlyssesSPAttentionHF on a Llama",
            {},
            model=Llama(),
            only_with=("clipping", "checkpointing", "resume"),
        ),
        when=lambda training: uses(training, "ulysses-hf"),
        hooks=UlyssesHf,
        config=lambda training, _: {"sequence_parallel_size": training.mesh.size("sequence")},
        requires=needs_name("runtime/sequence_parallel/ulysses_sp.py", "UlyssesSPAttentionHF"),
    ),
)
