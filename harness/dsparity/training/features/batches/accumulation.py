"""Gradient accumulation, and the ways in which a loop may mark where a step ends."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import Batch, Batches, MicroBatches
from dsparity.schemas.trait import ACCUMULATING, AWKWARD, EVERYWHERE, RECENT, Trait, awkward_option, loop_option
from dsparity.schemas.verdict import Effect
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Backward, Hooks, MicroBatch, Result, Step
from dsparity.training.features.spec import Feature, needs_key, needs_method

if TYPE_CHECKING:
    from torch import Tensor

_STYLE: dict[str, Any] = {"axis": "backward", "needs": "accumulation"}


class RampedBatch(Hooks):
    def step(self, inner: Step) -> Step:
        def resized(micro_batches: list[Batch]) -> list[Result]:
            self.engine.set_train_batch_size(len(micro_batches) * self.training.model.batch * self.rank.group.size)
            return inner(micro_batches)

        return resized


class FewerAtFirst(Expects):
    def micro_batches(self, inner: MicroBatches, step: int, replica: int) -> list[Batch]:
        return inner(step, replica)[: max(self.training.accumulation // 2, 1) if step < 3 else None]


class BoundariesByHand(Hooks):
    steps_each_micro_batch = False

    def micro_batch(self, inner: MicroBatch) -> MicroBatch:
        def marked(batch: Batch, last: bool) -> tuple[Tensor, Result]:
            self.engine.set_gradient_accumulation_boundary(last)
            return inner(batch, last)

        return marked


class OwnAveraging(Hooks):
    def backward(self, inner: Backward) -> Backward:
        return lambda loss, _last: self.engine.backward(loss / self.training.accumulation, scale_wrt_gas=False)


class NoSync(Hooks):
    steps_each_micro_batch = False

    def micro_batch(self, inner: MicroBatch) -> MicroBatch:
        def unsynchronised(batch: Batch, last: bool) -> tuple[Tensor, Result]:
            self.engine.set_gradient_accumulation_boundary(last)
            with contextlib.nullcontext() if last else self.engine.no_sync():
                return inner(batch, last)

        return unsynchronised

    def evidence(self) -> Iterator[Effect]:
        """It cannot be shown, since these stages wait for the last micro-batch anyway."""
        yield Effect(option="no-sync", statement="gradients wait for the last micro-batch", shown=False)


class UnmanagedAccumulation(Hooks):
    steps_each_micro_batch = False


class CoalescedReduction(Hooks):
    steps_each_micro_batch = False

    def start(self) -> None:
        self.engine.set_gradient_accumulation_boundary(True)  # each block is a whole step, so it must not count
        self._block: contextlib.ExitStack | None = None

    def micro_batch(self, inner: MicroBatch) -> MicroBatch:
        def in_one_block(batch: Batch, last: bool) -> tuple[Tensor, Result]:
            if self._block is None:
                self._block = contextlib.ExitStack()
                self._block.enter_context(self.engine.coalesce_grad_reduction())
            found = inner(batch, last)
            if last:
                self._block.close()
                self._block = None
            return found

        return in_one_block

    def evidence(self) -> Iterator[Effect]:
        moved = (one.elements for one in self.rank.collectives[-1] if "reduce" in one.operation)
        once = sum(moved) < 2 * self.training.model.parameters
        required = self.training.stage > 1 and self.training.accumulation > 2  # stage 1 reduces once anyway
        yield Effect(
            option="coalesced-reduction",
            statement="a step reduces its gradients once",
            shown=once and required,
            required=required,
        )


class Summed(Expects):
    """Gradients are summed over the replicas, and not averaged."""

    def loss_weights(self, batches: Batches) -> list[list[float]]:
        return [[len(batches)] * len(own) for own in batches]


FEATURES = (
    Feature(
        related=(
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
    ),
    Feature(
        awkward_option(
            "ramped-batch",
            "half as many in the first two steps, by set_train_batch_size",
            *ACCUMULATING[1:],
            **_STYLE,
            any_model=False,
        ),
        hooks=RampedBatch,
        expects=FewerAtFirst,
    ),
    Feature(
        loop_option("accumulation-by-hand", "accumulation boundaries set by hand", **_STYLE, tried_with=ACCUMULATING),
        hooks=BoundariesByHand,
    ),
    Feature(loop_option("own-averaging", "a loss that the loop averages itself", **_STYLE), hooks=OwnAveraging),
    Feature(
        loop_option(
            "no-sync", "no_sync", **_STYLE, excluded=RECENT, tried_with=("stage0 accumulation", "stage1 accumulation")
        ),
        refusals={"stage2|stage3 accumulation no-sync": "*no_sync context manager is incompatible*"},
        hooks=NoSync,
        requires=needs_method("no_sync"),
    ),
    Feature(
        loop_option(
            "unmanaged-accumulation",
            "accumulation that `step` ends",
            **_STYLE,
            excluded=RECENT,
            tried_with=ACCUMULATING,
        ),
        hooks=UnmanagedAccumulation,
        config={"managed_gradient_accumulation": False},
        requires=needs_key("managed_gradient_accumulation"),
    ),
    Feature(
        loop_option(
            "coalesced-reduction",
            "one reduction for all micro-batches",
            **_STYLE,
            excluded=RECENT,
            tried_with=ACCUMULATING,
        ),
        hooks=CoalescedReduction,
        requires=needs_method("coalesce_grad_reduction"),
        exempt=(Invariant.GRADIENTS_RELEASED,),
        needs_zero=True,
    ),
    Feature(
        awkward_option(
            "summed-gradients",
            "gradients summed over the ranks",
            "stage0",
            "stage1 bf16 fp32-accumulation",
            "stage2 accumulation",
            "stage2 no-reduce-scatter",
            needs="stage0|stage1|stage2",
            any_model=False,
        ),
        expects=Summed,
        config={"gradient_allreduce_op": "sum"},
        requires=needs_key("gradient_allreduce_op"),
    ),
)
