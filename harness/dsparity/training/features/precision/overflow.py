"""Every long fp16 training overflows now and then. This makes a short one do so, whatever its model and loop."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dsparity.schemas.training import Training
from dsparity.schemas.trait import awkward_option
from dsparity.schemas.verdict import Effect, StepFacts
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor

#: With fewer, the last step but one is also one that has masked labels, is short, or comes first after a resume.
STEPS = 6


class Overflowing(Hooks):
    _spoilt = False

    def start(self) -> None:
        def spoil(gradient: Tensor) -> Tensor | None:
            """Only one element, so that the other ranks must be told. A whole tensor may reach into every shard."""
            if self._spoilt or self.engine.global_steps + 1 != _overflowing_step(self.training) or not gradient.numel():
                return None
            self._spoilt, spoilt = True, gradient.clone()
            values = spoilt._values() if spoilt.is_sparse else spoilt
            values[(0,) * values.dim()] = math.inf
            return spoilt

        for parameter in self.rank.parameters.values() if self.rank.judged and self.rank.group.rank == 0 else ():
            if parameter.requires_grad:
                parameter.register_hook(spoil)


class SkippedStep(Expects):
    def overflows_in(self, step: int) -> bool:
        return step == _overflowing_step(self.training)

    def reference_effects(self, steps: Sequence[StepFacts]) -> Iterator[Effect]:
        shown = any(facts.skipped for step, facts in enumerate(steps, 1) if self.overflows_in(step))
        yield Effect(option="overflowing-step", statement="a step that overflowed was skipped", shown=shown)


def _overflowing_step(training: Training) -> int:
    """The last but one, so that the last shows how training goes on."""
    return training.steps - 1


FEATURES = (
    Feature(
        awkward_option(
            "overflowing-step",
            "an overflow in the first gradient that rank 0 gets",
            *(
                f"stage{stage} fp16 accumulation {loop}"
                for stage in (2, 3)
                for loop in ("overflowing-step trainer", "accelerate")
            ),
            *(f"stage1 fp16 {mesh}" for mesh in ("overflowing-step ulysses", "autotp", "accumulation pipeline")),
            *(f"stage2 fp16 {mesh}" for mesh in ("overflowing-step ulysses-hf", "experts", "autoep")),
            *(f"stage3 fp16 {mesh}" for mesh in ("autotp", "autoep", "hpz")),
            "stage1 autocast fp16-autocast",
            needs="fp16|fp16-autocast",
        ),
        hooks=Overflowing,
        expects=SkippedStep,
    ),
)
