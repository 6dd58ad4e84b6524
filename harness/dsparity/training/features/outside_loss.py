"""A term of the loss that the loop computes outside the engine's forward."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsparity.schemas.trait import ACCUMULATING, model_option
from dsparity.training.features.feature import Feature, Forward, Result

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.replay import Batch


class OutsideLoss(Feature):
    of_model = "outside-loss"
    traits = (model_option(of_model, "a loss term computed outside the engine", tried_with=ACCUMULATING[:3]),)

    def forward(self, inner: Forward) -> Forward:
        from dsparity.parity.replay import autocast

        def with_penalty(batch: Batch) -> tuple[Tensor, Result]:
            loss, (_, output) = inner({name: value for name, value in batch.items() if name != "states"})
            with autocast(self.training.precision, self.rank.group.device):
                loss = loss + self.rank.model.penalty(batch["states"])
            return loss, (loss.detach().clone(), output)

        return with_penalty
