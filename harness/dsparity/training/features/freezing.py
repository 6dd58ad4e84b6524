"""Ways to leave a layer untrained, other than freezing it before the engine is made."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsparity.schemas.trait import AWKWARD, awkward_option, model_option
from dsparity.training.features.feature import Feature, Result, Step

if TYPE_CHECKING:
    from dsparity.parity.replay import Batch
    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import Snapshot


class LeftOut(Feature):
    option = "left-out"
    traits = awkward_option(
        option,
        "those layers only left out of the optimizer",
        "stage2 frozen export",
        "stage3 frozen",
        "stage3 frozen resume",
        needs="frozen",
        any_model=False,
    )

    def initialize(self, arguments: dict[str, Any]) -> None:
        for name, parameter in self.rank.parameters.items():
            if not parameter.requires_grad:
                self.rank.left_out.add(name)
                parameter.requires_grad_()


class FrozenForAStep(Feature):
    """`Blocks` freezes the layer when its batch says so."""

    of_model = "frozen-for-a-step"
    traits = (
        model_option(
            of_model,
            "a block frozen for one step",
            excluded=AWKWARD,
            tried_with=("stage0", "stage2", "stage3"),
        ),
    )

    def step(self, inner: Step) -> Step:
        def and_thawed(micro_batches: list[Batch]) -> list[Result]:
            results = inner(micro_batches)
            self.rank.model.blocks[4].requires_grad_()
            return results

        return and_thawed

    def check_step(self, checker: Checker, step: int, before: Snapshot, after: Snapshot, skipped: bool) -> None:
        name = "blocks.4.up.weight"
        if step == 3 and not before.masters[name].equal(after.masters[name]):
            checker.fault("frozen-moved", "has changed, though it is frozen", step=step, quantity="weight", tensor=name)
