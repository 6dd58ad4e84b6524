"""Other forward passes than one call of the engine."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsparity.parity.expectations import Batch
from dsparity.schemas.trait import ACCUMULATING, KNOWN_DEFECT, awkward_option, loop_option, model_option
from dsparity.schemas.verdict import Effect
from dsparity.training.features.hooks import Forward, Hooks, Result, plain_forward
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor


class ModuleCall(Hooks):
    def forward(self, inner: Forward) -> Forward:
        return functools.partial(plain_forward, self.rank.model)


class TwoForwards(Hooks):
    def forward(self, inner: Forward) -> Forward:
        def twice(batch: Batch) -> tuple[Tensor, Result]:
            loss, (_, output) = inner(batch)
            loss = (loss + inner(batch)[0]) / 2
            return loss, (loss.detach().clone(), output)

        return twice


class NoGradForward(Hooks):
    def forward(self, inner: Forward) -> Forward:
        import torch

        def and_without_gradients(batch: Batch) -> tuple[Tensor, Result]:
            found = inner(batch)
            with torch.no_grad():
                self.engine(**batch)
            return found

        return and_without_gradients


class EvalMode(Hooks):
    """As when dropout is turned off for RLHF, or a frozen tower is kept so."""

    def before_step(self, batch: Batch) -> None:
        self.engine.eval()

    def evidence(self) -> Iterator[Effect]:
        shown = not any(one.training for one in self.rank.model.modules())
        yield Effect(option="eval-mode", statement="the model stays in evaluation mode", shown=shown, required=True)


class OutsideLoss(Hooks):
    def forward(self, inner: Forward) -> Forward:
        from dsparity.parity.replay import autocast

        def with_penalty(batch: Batch) -> tuple[Tensor, Result]:
            loss, (_, output) = inner({name: value for name, value in batch.items() if name != "states"})
            with autocast(self.training.precision, self.rank.group.device):
                loss = loss + self.rank.model.penalty(batch["states"])
            return loss, (loss.detach().clone(), output)

        return with_penalty


FEATURES = (
    Feature(
        awkward_option(
            "module-call",
            "the model called in place of the engine",
            *ACCUMULATING[:3],
            "stage1 bf16 accumulation fp32-accumulation",
            axis="backward",
            needs="fp32|bf16|fp16",
            any_model=False,
        ),
        hooks=ModuleCall,
    ),
    Feature(
        loop_option("two-forwards", "two forward passes behind one loss", tried_with=("stage2", "stage3")),
        hooks=TwoForwards,
    ),
    Feature(
        loop_option(
            "no-grad-forward",
            "a no_grad forward before backward",
            tried_with=("stage3", "stage3 no-grad-forward nothing-kept"),
        ),
        clashes={"no-grad-forward nothing-kept": KNOWN_DEFECT},
        hooks=NoGradForward,
    ),
    Feature(
        awkward_option(
            "eval-mode",
            "trained in evaluation mode",
            "stage2",
            "stage3",
            "stage3 accumulation checkpointing",
            any_model=False,
        ),
        hooks=EvalMode,
    ),
    Feature(
        model_option("outside-loss", "a loss term computed outside the engine", tried_with=ACCUMULATING[:3]),
        hooks=OutsideLoss,
    ),
)
