"""What loops do in one unusual step. After a batch that goes wrong, all must be as if that batch had never been."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from dsparity.parity.expectations import Batch
from dsparity.schemas.trait import AWKWARD, EVERYWHERE, awkward_option, model_option
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import Hooks, Result, Step
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import Snapshot


class FrozenForAStep(Hooks):
    """`Blocks` freezes the layer when its batch says so."""

    def step(self, inner: Step) -> Step:
        def and_thawed(micro_batches: list[Batch]) -> list[Result]:
            results = inner(micro_batches)
            self.rank.model.blocks[4].requires_grad_()
            return results

        return and_thawed


class StaysFrozen(Expects):
    def check_step(self, checker: Checker, step: int, before: Snapshot, after: Snapshot, skipped: bool) -> None:
        name = "blocks.4.up.weight"
        if step == 3 and not before.masters[name].equal(after.masters[name]):
            checker.fault("frozen-moved", "has changed, though it is frozen", step=step, quantity="weight", tensor=name)


class _Setback(Hooks):
    """It comes once, before the third step."""

    def step(self, inner: Step) -> Step:
        def after_it(micro_batches: list[Batch]) -> list[Result]:
            if self.engine.global_steps == 2:
                self.suffer(micro_batches, inner)
            return inner(micro_batches)

        return after_it

    def suffer(self, micro_batches: list[Batch], step: Step) -> None:
        raise NotImplementedError


class DiscardedGradients(_Setback):
    def suffer(self, micro_batches: list[Batch], step: Step) -> None:
        engine = self.engine
        engine.backward(engine(**micro_batches[0])[0])
        engine.optimizer.zero_grad()
        engine.zero_grad()


class FailedForward(_Setback):
    def suffer(self, micro_batches: list[Batch], step: Step) -> None:
        def fail(*_: object) -> None:
            raise MemoryError

        with contextlib.suppress(MemoryError), self.rank.model.blocks[3].down.register_forward_pre_hook(fail):
            self.engine(**micro_batches[0])


class RolledBack(_Setback):
    def start(self) -> None:
        self._folder = str(self.rank.empty_folder("before"))

    def suffer(self, micro_batches: list[Batch], step: Step) -> None:
        self.engine.save_checkpoint(self._folder, "setback", client_state={})
        step(micro_batches)
        self.engine.load_checkpoint(self._folder, "setback")


FEATURES = (
    Feature(
        model_option(
            "frozen-for-a-step",
            "a block frozen for one step",
            excluded=AWKWARD,
            tried_with=("stage0", "stage2", "stage3"),
        ),
        hooks=FrozenForAStep,
        expects=StaysFrozen,
    ),
    Feature(
        awkward_option(
            "discarded-gradients",
            "a batch dropped by zero_grad after its backward pass",
            "stage0",
            *EVERYWHERE,
            any_model=False,
        ),
        hooks=DiscardedGradients,
        warm_up_steps=3,
    ),
    Feature(
        awkward_option(
            "failed-forward",
            "a forward pass that runs out of memory, and is tried again",
            "stage2",
            "stage3",
            any_model=False,
        ),
        hooks=FailedForward,
        warm_up_steps=3,
    ),
    Feature(
        awkward_option(
            "rolled-back",
            "a step undone by loading a checkpoint",
            "stage0",
            "stage2 fp16 warmup",
            "stage3 bf16",
            any_model=False,
        ),
        hooks=RolledBack,
        warm_up_steps=3,
        needs_shared_folder=True,
    ),
)
