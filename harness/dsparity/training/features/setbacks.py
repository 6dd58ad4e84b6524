"""What loops do when a batch goes wrong. What follows must be as if that batch had never been."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from dsparity.schemas.trait import EVERYWHERE, awkward_option
from dsparity.training.features.feature import Feature, Result, Step

if TYPE_CHECKING:
    from dsparity.parity.replay import Batch


class _Setback(Feature):
    """It comes once, before the third step."""

    def warm_up_steps(self) -> int:
        return 3

    def step(self, inner: Step) -> Step:
        def after_it(micro_batches: list[Batch]) -> list[Result]:
            if self.rank.engine.global_steps == 2:
                self.suffer(micro_batches, inner)
            return inner(micro_batches)

        return after_it

    def suffer(self, micro_batches: list[Batch], step: Step) -> None:
        raise NotImplementedError


class DiscardedGradients(_Setback):
    option = "discarded-gradients"
    traits = awkward_option(
        option, "a batch dropped by zero_grad after its backward pass", "stage0", *EVERYWHERE, any_model=False
    )

    def suffer(self, micro_batches: list[Batch], step: Step) -> None:
        engine = self.rank.engine
        engine.backward(engine(**micro_batches[0])[0])
        engine.optimizer.zero_grad()
        engine.zero_grad()


class FailedForward(_Setback):
    option = "failed-forward"
    traits = awkward_option(
        option, "a forward pass that runs out of memory, and is tried again", "stage2", "stage3", any_model=False
    )

    def suffer(self, micro_batches: list[Batch], step: Step) -> None:
        def fail(*_: object) -> None:
            raise MemoryError

        with contextlib.suppress(MemoryError), self.rank.model.blocks[3].down.register_forward_pre_hook(fail):
            self.rank.engine(**micro_batches[0])


class RolledBack(_Setback):
    option = "rolled-back"
    traits = awkward_option(
        option, "a step undone by loading a checkpoint", "stage0", "stage2 fp16 warmup", "stage3 bf16", any_model=False
    )
    needs_shared_folder = True

    def start(self) -> None:
        self._folder = str(self.rank.empty_folder("before"))

    def suffer(self, micro_batches: list[Batch], step: Step) -> None:
        self.rank.engine.save_checkpoint(self._folder, "setback", client_state={})
        step(micro_batches)
        self.rank.engine.load_checkpoint(self._folder, "setback")
