"""Other forward passes than one call of the engine."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, ClassVar

from dsparity.schemas.trait import ACCUMULATING, KNOWN_DEFECT, awkward_option, loop_option
from dsparity.training.features.feature import Feature, Forward, Result, plain_forward

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.replay import Batch


class ModuleCall(Feature):
    option = "module-call"
    traits = awkward_option(
        option,
        "the model called in place of the engine",
        *ACCUMULATING[:3],
        "stage1 bf16 accumulation fp32-accumulation",
        axis="backward",
        needs="fp32|bf16|fp16",
        any_model=False,
    )

    def forward(self, inner: Forward) -> Forward:
        return functools.partial(plain_forward, self.rank.model)


class TwoForwards(Feature):
    option = "two-forwards"
    traits = (loop_option(option, "two forward passes behind one loss", tried_with=("stage2", "stage3")),)

    def forward(self, inner: Forward) -> Forward:
        def twice(batch: Batch) -> tuple[Tensor, Result]:
            loss, (_, output) = inner(batch)
            loss = (loss + inner(batch)[0]) / 2
            return loss, (loss.detach().clone(), output)

        return twice


class NoGradForward(Feature):
    option = "no-grad-forward"
    traits = (
        loop_option(
            option, "a no_grad forward before backward", tried_with=("stage3", "stage3 no-grad-forward nothing-kept")
        ),
    )
    clashes: ClassVar = {"no-grad-forward nothing-kept": KNOWN_DEFECT}

    def forward(self, inner: Forward) -> Forward:
        import torch

        def and_without_gradients(batch: Batch) -> tuple[Tensor, Result]:
            found = inner(batch)
            with torch.no_grad():
                self.rank.engine(**batch)
            return found

        return and_without_gradients
