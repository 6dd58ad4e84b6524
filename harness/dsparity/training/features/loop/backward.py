"""Other ways to run backward than one call of the engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsparity.parity.expectations import Batch
from dsparity.schemas.trait import ACCUMULATING, EVERYWHERE, KNOWN_DEFECT, RECENT, ZERO, awkward_option, loop_option
from dsparity.training.features.hooks import Backward, Forward, Hooks, Result
from dsparity.training.features.spec import Feature, needs_method

if TYPE_CHECKING:
    from torch import Tensor


class DirectBackward(Hooks):
    def backward(self, inner: Backward) -> Backward:
        return lambda loss, _last: self.engine.scale(loss).backward()


class MixedBackward(Hooks):
    def backward(self, inner: Backward) -> Backward:
        return lambda loss, last: self.engine.scale(loss).backward() if last else inner(loss, last)


class OutputBackward(Hooks):
    def forward(self, inner: Forward) -> Forward:
        from dsparity.training.models import blocks

        def cut_at_the_logits(batch: Batch) -> tuple[Tensor, Result]:
            logits = self.engine(**batch)[1]
            self._cut = logits, (cut := logits.detach().requires_grad_())
            loss = blocks.cross_entropy(cut, batch["labels"])
            return loss, (loss.detach().clone(), logits.detach())

        return cut_at_the_logits

    def backward(self, inner: Backward) -> Backward:
        def in_two_parts(loss: Tensor, _last: bool) -> None:
            logits, cut = self._cut
            del self._cut  # or the logits would live through the step
            self.engine.scale(loss).backward()
            logits.backward(cut.grad)

        return in_two_parts


class TwoBackwards(Hooks):
    def backward(self, inner: Backward) -> Backward:
        def twice(loss: Tensor, last: bool) -> None:
            engine = self.engine
            engine.set_gradient_accumulation_boundary(False)
            engine.backward(loss / 4, retain_graph=True)
            engine.set_gradient_accumulation_boundary(last)
            inner(loss * 0.75, last)

        return twice


FEATURES = (
    Feature(
        loop_option(
            "direct-backward",
            "`loss.backward()` in place of the engine's",
            axis="backward",
            excluded=RECENT,
            needs=ZERO,
            tried_with=(
                *ACCUMULATING,
                "stage2 fp16",
                "stage3 bf16",
                *(f"stage2 accumulation {more}" for more in ("live-logits", "outside-loss")),
            ),
        ),
        hooks=DirectBackward,
        requires=needs_method("scale"),
    ),
    Feature(
        awkward_option(
            "mixed-backward",
            "`loss.backward()` in a step's last micro-batch, and the engine's in the others",
            "stage2 accumulation",
            "stage3 accumulation",
            axis="backward",
            needs=f"{ZERO} accumulation",
            any_model=False,
        ),
        hooks=MixedBackward,
        requires=needs_method("scale"),
    ),
    Feature(
        awkward_option(
            "output-backward",
            "`logits.backward(gradient)`, from a loss computed elsewhere",
            "stage2 accumulation live-logits",
            "stage3 accumulation live-logits",
            "stage3 live-logits reentrant-checkpointing",
            axis="backward",
            needs=f"{ZERO} live-logits",
            only_with=("live-logits", "clipping", "tied", "checkpointing", "reentrant-checkpointing", "nothing-kept"),
            any_model=False,
        ),
        hooks=OutputBackward,
        requires=needs_method("scale"),
    ),
    Feature(
        loop_option(
            "two-backwards",
            "two backward passes through a retained graph",
            axis="backward",
            tried_with=(*EVERYWHERE, "stage1 deepspeed-checkpointing"),
        ),
        clashes={"two-backwards stage3|deepspeed-checkpointing": KNOWN_DEFECT},
        hooks=TwoBackwards,
    ),
)
