"""Every long fp16 training overflows now and then. This makes a short one do so, whatever its model and loop."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dsparity.features.feature import Feature
from dsparity.schemas.trait import awkward_option
from dsparity.schemas.verdict import Effect, StepFacts

if TYPE_CHECKING:
    from torch import Tensor

#: It follows the steps whose labels are masked, and leaves one to show that training goes on.
_STEP = 4


class OverflowingStep(Feature):
    option = "overflowing-step"
    traits = awkward_option(
        option,
        "an overflow in all of rank 0's gradients",
        *(f"stage{stage} fp16 accumulation {loop}" for stage in (2, 3) for loop in ("trainer", "accelerate")),
        *(f"stage1 fp16 {mesh}" for mesh in ("ulysses", "autotp", "accumulation pipeline")),
        *(f"stage2 fp16 {mesh}" for mesh in ("ulysses-hf", "experts", "autoep")),
        *(f"stage3 fp16 {mesh}" for mesh in ("autotp", "autoep", "hpz")),
        "stage1 autocast fp16-autocast",
        needs="fp16|fp16-autocast",
    )

    def begin_judged_run(self) -> None:
        def spoil(gradient: Tensor) -> Tensor | None:
            return gradient * math.inf if self.overflows_in(self.rank.engine.global_steps + 1) else None

        for parameter in self.rank.parameters.values() if self.rank.group.rank == 0 else ():
            if parameter.requires_grad:
                parameter.register_hook(spoil)

    def overflows_in(self, step: int) -> bool:
        return step == _STEP

    def reference_effects(self, steps: Sequence[StepFacts]) -> Iterator[Effect]:
        shown = len(steps) >= _STEP and steps[_STEP - 1].skipped
        yield Effect(option=self.option, statement="a step that overflowed was skipped", shown=shown)
