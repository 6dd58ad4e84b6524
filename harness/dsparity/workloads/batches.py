"""Seeded batches: different for every step, replica and micro-batch, and the same in every process."""

import torch

from dsparity.parity.replay import Batch
from dsparity.records.models import Blocks, Mlp
from dsparity.records.training import Model, Training
from dsparity.records.user_models import UserModel
from dsparity.workloads import blocks, user_models
from dsparity.workloads.models import exact_in_16_bits, generator

#: The label that cross-entropy ignores.
IGNORED = -100


def micro_batches(training: Training, seed: int, step: int, replica: int) -> list[Batch]:
    made = [batch(training.model, generator(seed, step, replica, micro)) for micro in range(training.accumulation)]
    if isinstance(training.model, Blocks):
        blocks.mark(training.model, made, step, replica)
    return made


def positions(batch: Batch) -> torch.Tensor:
    rows, length = batch["input_ids"].shape
    return torch.arange(length, device=batch["input_ids"].device).repeat(rows, 1)


def batch(spec: Model, random: torch.Generator) -> Batch:
    if isinstance(spec, UserModel):
        return user_models.batch(spec, random)
    if isinstance(spec, Blocks):
        return blocks.batch(spec, random)
    if isinstance(spec, Mlp):
        return {
            "features": exact_in_16_bits(torch.randn(spec.batch, spec.inputs, generator=random)),
            "labels": torch.randint(spec.classes, (spec.batch,), generator=random),
        }
    tokens = torch.randint(spec.vocabulary, (spec.batch, spec.length), generator=random)
    labels = tokens.clone()
    labels[:, : int(spec.masked * spec.length)] = IGNORED
    return {"input_ids": tokens, "labels": labels}
