"""Ulysses sequence parallelism on a Llama: each rank of a group holds a slice of the sequence."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.nn.functional as differentiable
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface

from dsparity.parity.replay import Batch
from dsparity.records.training import Training
from dsparity.subject import features, internals
from dsparity.workloads import batches, models, mpu
from dsparity.workloads.batches import IGNORED
from dsparity.workloads.engine import EngineTrainer
from dsparity.workloads.trainer import Result
from dsparity.workloads.work import Context


class CausalAttention(nn.Module):
    """Attention over the whole sequence for this rank's heads, in either layout of `DistributedAttention`."""

    def __init__(self, sequence_first: bool) -> None:
        super().__init__()
        self._to_bhsd = (1, 2, 0, 3) if sequence_first else (0, 2, 1, 3)
        self._from_bhsd = (2, 0, 1, 3) if sequence_first else (0, 2, 1, 3)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (tensor.permute(self._to_bhsd) for tensor in (query, key, value))
        grouped = query.shape[1] != key.shape[1]
        return (
            F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=grouped)
            .permute(self._from_bhsd)
            .contiguous()
        )


class UlyssesTrainer(EngineTrainer):
    """`DistributedAttention`, registered as a `transformers` attention function."""

    def __init__(self, training: Training, context: Context) -> None:
        from deepspeed.sequence.layer import DistributedAttention

        super().__init__(training, context)
        assert training.sequence is not None
        sequence_first = training.sequence.sequence_first
        self._group = internals.read(self.engine, "engine.sequence_group")
        attention = DistributedAttention(CausalAttention(sequence_first), self._group, 2, 0 if sequence_first else 1)
        layout = (2, 0, 1, 3) if sequence_first else (0, 2, 1, 3)

        def attend(
            _module: nn.Module, query_BHSD: Tensor, key_BHSD: Tensor, value_BHSD: Tensor, *_: Any, **__: Any
        ) -> tuple[Tensor, None]:
            output = attention(
                *(tensor.permute(layout).contiguous() for tensor in (query_BHSD, key_BHSD, value_BHSD)),
                int(sequence_first),
            )
            return output.transpose(0, 1) if sequence_first else output, None

        AttentionInterface.register("ulysses", attend)
        self.model.get_submodule("llama").config._attn_implementation = "ulysses"  # type: ignore[union-attr]

    def engine_options(self) -> dict[str, Any]:
        assert self.training.sequence is not None
        mesh = self.training.sequence.mesh
        return {} if mesh else {"mpu": mpu.build(self.context.group.size, self.training.sequence.size)}

    def feed(self, batch: Batch) -> Batch:
        # Labels are shifted before slicing, since a slice's last token predicts the first of the next slice.
        targets = F.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
        whole = {"input_ids": batch["input_ids"], "position_ids": batches.positions(batch), "shift_labels": targets}
        size = self.training.sequence_ranks
        inputs = {
            name: tensor.chunk(size, dim=1)[self.context.group.rank % size].contiguous()
            for name, tensor in whole.items()
        }
        return inputs | {"labels": inputs["shift_labels"], "num_items_in_batch": (targets != IGNORED).sum()}

    def forward(self, batch: Batch) -> tuple[Tensor, Result]:
        """Each rank's loss is its part of the whole sequence's. DeepSpeed sums gradients over the group."""
        part, (loss, output) = super().forward(batch)
        dist.all_reduce(loss, group=self._group)
        return part, (loss, output)


class HuggingFaceUlyssesTrainer(EngineTrainer):
    """`UlyssesSPAttentionHF` with its data-loader adapter."""

    def __init__(self, training: Training, context: Context) -> None:
        from deepspeed.runtime.sequence_parallel.ulysses_sp import UlyssesSPDataLoaderAdapter

        super().__init__(training, context)
        size = training.sequence_ranks
        self._group = self._mpu.get_sequence_parallel_group()
        self._slices = UlyssesSPDataLoaderAdapter(
            self._own_batches(), context.group.rank % size, self._group, size, context.group.device
        )

    def build_model(self) -> nn.Module:
        from deepspeed.runtime.sequence_parallel.ulysses_sp import UlyssesSPAttentionHF

        model, spec = super().build_model(), self.training.model
        assert isinstance(model, models.LanguageModel) and spec.kind == "llama"
        folder = f"./model-{self.context.group.rank}"  # every version takes a path, and only some a model
        model.llama.config.save_pretrained(folder)
        self._mpu = UlyssesSPAttentionHF.register_with_transformers(
            model_name_or_path=folder,
            core_attn_implementation="sdpa",
            sequence_parallel_size=self.training.sequence_ranks,
            micro_batch_size=spec.batch,
            seq_length_is_variable=True,
            **features.length_argument(UlyssesSPAttentionHF.register_with_transformers, spec.length),
        )
        return model

    def engine_options(self) -> dict[str, Any]:
        return {"mpu": self._mpu}

    def feed(self, _batch: Batch) -> Batch:
        """The adapter's slice of the same batch."""
        inputs = {
            name: tensor.to(self.context.group.device).contiguous() for name, tensor in next(self._slices).items()
        }
        return inputs | {"labels": inputs["shift_labels"]}

    def forward(self, batch: Batch) -> tuple[Tensor, Result]:
        local, output = self.engine(**batch)
        own_count = (batch["shift_labels"] != IGNORED).sum()
        count = own_count.clone()
        dist.all_reduce(count, group=self._group)
        part = local * own_count / count
        if self.training.sequence and self.training.sequence.gathered_loss:
            loss = torch.stack(differentiable.all_gather(part, group=self._group)).sum()
            return loss, (loss.detach(), output.detach())
        loss = part.detach().clone()
        dist.all_reduce(loss, group=self._group)
        return part, (loss, output.detach())

    def _own_batches(self) -> Iterator[Batch]:
        """The adapter gives the group each rank's batch in turn, so a rank loads every n-th of the replica's."""
        size = self.training.sequence_ranks
        replica, position = divmod(self.context.group.rank, size)
        stream = (
            batch
            for step in itertools.count(1)
            for batch in batches.micro_batches(self.training, self.context.seed, step, replica)
        )
        for batch in itertools.islice(stream, position, None, size):
            yield batch | {"position_ids": batches.positions(batch)}
