"""What a feature tells the reference. It imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from dsparity.schemas.mesh import Layout
from dsparity.schemas.training import Dtype, Optimizer
from dsparity.schemas.verdict import Effect, StepFacts

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import Snapshot

Batch = dict[str, "Tensor"]
#: By data-parallel replica, then by micro-batch.
Batches = Sequence[Sequence[Batch]]
#: Given a step and a replica.
MicroBatches = Callable[[int, int], list[Batch]]


class Expectations:
    """By default a feature changes nothing of what a training should compute."""

    #: False where the recipe promises no fp32 master weights and moments, so that they count in the dtype they have.
    promises_fp32_state = True
    #: How the ranks that share a batch divide its logits.
    output_layout: Layout | None = None
    #: False where the loss is taken without making them.
    gives_logits = True
    #: The parameters that keep another dtype than the recipe's weights.
    other_dtypes: Mapping[str, Dtype] = MappingProxyType({})
    #: True where it rounds on purpose, and tells the yardstick how.
    knows_rounding = False
    #: False where the optimizer counts its steps out of reach, so that a leap leaves its count behind.
    optimizer_leaps = True

    def saw_model(self, model: nn.Module, parameters: Mapping[str, Tensor]) -> None:
        """Before anything is asked about a tensor. The parameters go by the reference's names."""

    def micro_batches(self, inner: MicroBatches, step: int, replica: int) -> list[Batch]:
        """One replica's data in a step. The ranks ask this too."""
        return inner(step, replica)

    def loss_weights(self, batches: Batches) -> list[list[float]] | None:
        """What each micro-batch's loss counts for in the step's mean, where that is not 1."""
        return None

    def overflows_in(self, step: int) -> bool:
        """Whether the ranks' gradients are made to overflow in that step."""
        return False

    def tensor_optimizer(self, spec: Optimizer, name: str) -> Optimizer:
        """The hyperparameters of one tensor."""
        return spec

    def step_optimizer(self, spec: Optimizer, done: int, name: str = "") -> Optimizer:
        """Those of the step that follows `done` applied ones."""
        return spec

    def edited_gradients(self, gradients: dict[str, Tensor]) -> dict[str, Tensor]:
        """The gradients as the loop leaves them. Their norm is taken after this."""
        return gradients

    def applied_gradients(self, gradients: dict[str, Tensor]) -> dict[str, Tensor]:
        """The gradients as the optimizer should get them."""
        return gradients

    def rounded_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """For the yardstick: the weights as the forward pass gets them."""
        return weights

    def rounded_gradient(self, gradient: Tensor) -> Tensor:
        """For the yardstick: a gradient as it comes off the wire."""
        return gradient

    def loss_scale(self) -> float | None:
        """The largest that the config allows in the step to come, where the feature decides it."""
        return None

    def saw_leap(self) -> None:
        """The steps that follow are the late ones."""

    def gradient_factors(self) -> tuple[float, ...]:
        """By which a listed defect may scale the gradients of the step just checked, with a note and no fault."""
        return ()

    def saw_gradient_factor(self) -> None:
        """One of those fitted the step better than 1."""

    def check_start(self, checker: Checker, start: Snapshot) -> None:
        """Whatever else must hold before the first step."""

    def check_step(self, checker: Checker, step: int, before: Snapshot, after: Snapshot, skipped: bool) -> None:
        """Whatever else must hold from one step to the next."""

    def reference_effects(self, steps: Sequence[StepFacts]) -> Iterable[Effect]:
        """What the judged steps show of its options."""
        return ()


def optimizer_of(features: Sequence[Expectations], spec: Optimizer, name: str, done: int | None = None) -> Optimizer:
    """One tensor's hyperparameters: as they are given, or with `done` as they should be at a step."""
    for feature in features:
        spec = feature.tensor_optimizer(spec, name)
    for feature in features if done is not None else ():
        spec = feature.step_optimizer(spec, done or 0, name)
    return spec
