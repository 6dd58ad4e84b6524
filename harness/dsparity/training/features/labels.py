"""Labels as real data has them: prompts of different lengths, and now and then nothing to learn from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsparity.parity.expectations import MicroBatches
from dsparity.schemas.models import IGNORED
from dsparity.schemas.trait import EVERYWHERE, loop_option
from dsparity.training.features.feature import Feature

if TYPE_CHECKING:
    from dsparity.parity.replay import Batch

_ONE_BATCH_MASKED, _ALL_MASKED = 2, 3


class UnevenLabels(Feature):
    """Each row starts with a prompt, so micro-batches have unequal numbers of counted tokens."""

    option = "uneven-labels"
    in_baseline = True

    def micro_batches(self, inner: MicroBatches, step: int, replica: int) -> list[Batch]:
        batches = inner(step, replica)
        for micro, batch in enumerate(batches):
            for row, labels in enumerate(batch["labels"]):
                labels[: 1 + (7 * step + 5 * replica + 11 * micro + row) % (len(labels) - 3)] = IGNORED
        return batches


class MaskedStep(Feature):
    option = "masked-step"
    traits = (
        loop_option(
            option,
            "a micro-batch, and then a whole step, with every label masked",
            excluded="its step would hide what other traits do in theirs",
            tried_with=(
                *(f"{context} bf16 accumulation clipping" for context in EVERYWHERE),
                *(
                    "stage0",
                    "stage2 fp16",
                    "stage1 bf16 fp32-accumulation",
                    "stage3 bf16 accumulation masked-step trainer",
                ),
            ),
        ),
    )
    in_baseline = True

    def micro_batches(self, inner: MicroBatches, step: int, replica: int) -> list[Batch]:
        batches = inner(step, replica)
        masked = batches if step == _ALL_MASKED else batches[:1] if (step, replica) == (_ONE_BATCH_MASKED, 0) else []
        for batch in masked:
            batch["labels"].fill_(IGNORED)
        return batches
