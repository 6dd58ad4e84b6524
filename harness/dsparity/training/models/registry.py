"""Every model, by its kind. Each takes a batch as keywords, and returns its loss and its logits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from dsparity.parity.replay import Batch
from dsparity.schemas.training import Model, Training
from dsparity.training.models import blocks, llama, mlp, seeding, user


@dataclass(frozen=True)
class _Kind:
    """Each function takes the model's schema first."""

    #: With whatever weights its constructor gives it.
    build: Callable[[Any], nn.Module] | None
    batch: Callable[[Any, torch.Generator], Batch]
    #: For a model that is built and seeded in one go.
    seeded: Callable[[Any, int], nn.Module] | None = None
    #: Given a step's micro-batches, the step and the replica, flags those in which the model does something unusual.
    mark: Callable[[Any, list[Batch], int, int], None] = lambda *_: None
    #: Whether a loss may leave some of its parameters without a gradient.
    leaves_unused: Callable[[Any], bool] = lambda _: False


_KINDS = {
    "mlp": _Kind(mlp.Classifier, mlp.batch),
    "llama": _Kind(llama.LanguageModel, llama.batch),
    "blocks": _Kind(blocks.Network, blocks.batch, mark=blocks.mark, leaves_unused=blocks.leaves_unused),
    "user": _Kind(None, user.batch, seeded=user.seeded, leaves_unused=lambda _: True),
}


def unseeded(spec: Model) -> nn.Module:
    build = _KINDS[spec.kind].build
    assert build is not None, f"a {spec.kind} model is built with its weights"
    return build(spec)


def seeded(spec: Model, seed: int) -> nn.Module:
    own = _KINDS[spec.kind].seeded
    return own(spec, seed) if own else seeding.seeded(unseeded(spec), seed)


def leaves_unused(spec: Model) -> bool:
    return _KINDS[spec.kind].leaves_unused(spec)


def micro_batches(training: Training, seed: int, step: int, replica: int) -> list[Batch]:
    """Different for every step, replica and micro-batch, and the same in every process."""
    spec, kind = training.model, _KINDS[training.model.kind]
    made = [kind.batch(spec, seeding.generator(seed, step, replica, micro)) for micro in range(training.accumulation)]
    kind.mark(spec, made, step, replica)
    return made
