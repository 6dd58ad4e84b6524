"""Gradient accumulation, and the ways in which a loop may mark where a step ends."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from dsparity.schemas.trait import ACCUMULATING, AWKWARD, EVERYWHERE, RECENT, Trait, awkward_option, loop_option
from dsparity.schemas.verdict import Effect
from dsparity.training.features.feature import Backward, Drop, Feature, MicroBatch, Result, Rule, Step
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.expectations import MicroBatches
    from dsparity.parity.replay import Batch


_STYLE: dict[str, Any] = {"axis": "backward", "needs": "accumulation"}


class Accumulation(Feature):
    traits = (
        Trait("one-batch", "", axis="accumulation"),
        Trait(
            "accumulation",
            "4 accumulation steps",
            {"accumulation": 4},
            "accumulation",
            tried_with=("stage0", *EVERYWHERE),
        ),
        Trait(
            "three-batches",
            "3 in place of 4",
            {"accumulation": 3},
            needs="accumulation",
            excluded=AWKWARD,
            tried_with=("stage2 accumulation ramped-batch",),
        ),
    )

    def drops(self) -> Iterator[Drop]:
        if self.training.accumulation > 1:
            yield "accumulation", {"accumulation": 1}


class RampedBatch(Feature):
    option = "ramped-batch"
    traits = awkward_option(
        option,
        "half as many in the first two steps, by set_train_batch_size",
        *ACCUMULATING[1:],
        **_STYLE,
        any_model=False,
    )

    def micro_batches(self, inner: MicroBatches, step: int, replica: int) -> list[Batch]:
        return inner(step, replica)[: max(self.training.accumulation // 2, 1) if step < 3 else None]

    def step(self, inner: Step) -> Step:
        def resized(micro_batches: list[Batch]) -> list[Result]:
            self.rank.engine.set_train_batch_size(len(micro_batches) * self.training.model.batch * self.rank.group.size)
            return inner(micro_batches)

        return resized


class BoundariesByHand(Feature):
    option = "accumulation-by-hand"
    traits = (loop_option(option, "accumulation boundaries set by hand", **_STYLE, tried_with=ACCUMULATING),)
    steps_each_micro_batch = False

    def micro_batch(self, inner: MicroBatch) -> MicroBatch:
        def marked(batch: Batch, last: bool) -> tuple[Tensor, Result]:
            self.rank.engine.set_gradient_accumulation_boundary(last)
            return inner(batch, last)

        return marked


class OwnAveraging(Feature):
    option = "own-averaging"
    traits = (loop_option(option, "a loss that the loop averages itself", **_STYLE),)

    def backward(self, inner: Backward) -> Backward:
        return lambda loss, _last: self.rank.engine.backward(loss / self.training.accumulation, scale_wrt_gas=False)


class NoSync(Feature):
    option = "no-sync"
    traits = (
        loop_option(
            option, "no_sync", **_STYLE, excluded=RECENT, tried_with=("stage0 accumulation", "stage1 accumulation")
        ),
    )
    refusals: ClassVar = {"stage2|stage3 accumulation no-sync": "*no_sync context manager is incompatible*"}
    steps_each_micro_batch = False

    def require(self, tree: Tree) -> None:
        marks.require_engine_method(tree, "no_sync")

    def micro_batch(self, inner: MicroBatch) -> MicroBatch:
        def unsynchronised(batch: Batch, last: bool) -> tuple[Tensor, Result]:
            self.rank.engine.set_gradient_accumulation_boundary(last)
            with contextlib.nullcontext() if last else self.rank.engine.no_sync():
                return inner(batch, last)

        return unsynchronised

    def options_to_prove(self) -> Iterator[str]:
        yield self.option  # these stages wait for the last micro-batch anyway


class UnmanagedAccumulation(Feature):
    option = "unmanaged-accumulation"
    traits = (loop_option(option, "accumulation that `step` ends", **_STYLE, excluded=RECENT, tried_with=ACCUMULATING),)
    steps_each_micro_batch = False

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        config["managed_gradient_accumulation"] = False

    def require(self, tree: Tree) -> None:
        marks.require_key(tree, "managed_gradient_accumulation")


class CoalescedReduction(Feature):
    option = "coalesced-reduction"
    traits = (
        loop_option(option, "one reduction for all micro-batches", **_STYLE, excluded=RECENT, tried_with=ACCUMULATING),
    )
    steps_each_micro_batch = False
    needs_zero = True

    def waives(self) -> Iterator[Rule]:
        yield Rule.GRADIENTS_RELEASED

    def require(self, tree: Tree) -> None:
        marks.require_engine_method(tree, "coalesce_grad_reduction")

    def start(self) -> None:
        self.rank.engine.set_gradient_accumulation_boundary(True)  # each block is a whole step, so it must not count

    def accumulating(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        return self.rank.engine.coalesce_grad_reduction

    def effects(self) -> Iterator[Effect]:
        moved = (one.elements for one in self.rank.collectives[-1] if "reduce" in one.operation)
        once = sum(moved) < 2 * self.training.model.parameters
        owed = self.training.stage > 1 and self.training.accumulation > 2  # stage 1 reduces once anyway
        yield Effect(option=self.option, statement="a step reduces its gradients once", shown=once and owed, owed=owed)
