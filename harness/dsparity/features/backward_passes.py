"""Other ways to run backward than one call of the engine."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from dsparity.features.feature import Backward, Feature
from dsparity.schemas.trait import ACCUMULATING, AWKWARD, EVERYWHERE, KNOWN_DEFECT, RECENT, ZERO, loop_option
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor


class DirectBackward(Feature):
    option = "direct-backward"
    traits = (
        loop_option(
            option,
            "`loss.backward()` in place of the engine's",
            axis="backward",
            excluded=RECENT,
            needs=ZERO,
            tried_with=(*ACCUMULATING, "stage2 fp16", "stage3 bf16", "stage2 accumulation live-logits"),
        ),
    )

    def require(self, tree: Tree) -> None:
        marks.require_engine_method(tree, "scale")

    def backward(self, inner: Backward) -> Backward:
        return lambda loss, _last: self.rank.engine.scale(loss).backward()


class MixedBackward(DirectBackward):
    option = "mixed-backward"
    traits = (
        loop_option(
            option,
            "`loss.backward()` in a step's last micro-batch, and the engine's in the others",
            axis="backward",
            excluded=AWKWARD,
            needs=f"{ZERO} accumulation",
            tried_with=("stage2 accumulation", "stage3 accumulation"),
            any_model=False,
        ),
    )

    def backward(self, inner: Backward) -> Backward:
        direct = super().backward(inner)
        return lambda loss, last: (direct if last else inner)(loss, last)


class TwoBackwards(Feature):
    option = "two-backwards"
    traits = (
        loop_option(
            option,
            "two backward passes through a retained graph",
            axis="backward",
            tried_with=(*EVERYWHERE, "stage1 deepspeed-checkpointing"),
        ),
    )
    clashes: ClassVar = {"two-backwards stage3|deepspeed-checkpointing": KNOWN_DEFECT}

    def backward(self, inner: Backward) -> Backward:
        def twice(loss: Tensor, last: bool) -> None:
            engine = self.rank.engine
            engine.set_gradient_accumulation_boundary(False)
            engine.backward(loss / 4, retain_graph=True)
            engine.set_gradient_accumulation_boundary(last)
            inner(loss * 0.75, last)

        return twice
