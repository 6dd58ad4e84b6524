"""A resume under another config than the checkpoint was saved with, as after a move to other hardware."""

from typing import Any

from dsparity.schemas.training import Segment
from dsparity.schemas.trait import OFFLOADED, awkward_option
from dsparity.training.features.feature import Feature


class _SavedOtherwise(Feature):
    def segments(self, segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
        first, *rest = segments
        return first.replace(training=(first.training or self.training).replace(**self.at_saving())), *rest

    def at_saving(self) -> dict[str, Any]:
        raise NotImplementedError


class OffloadedLater(_SavedOtherwise):
    option = "offloaded-later"
    traits = awkward_option(
        option,
        "saved without offload",
        *(f"{context} resume" for context in (OFFLOADED, "stage3 bf16 cpu-both", f"{OFFLOADED} deepspeed-adam")),
        axis="saved",
        needs="resume|universal cpu-optimizer|cpu-both",
    )

    def at_saving(self) -> dict[str, Any]:
        settings = {key: one for key, one in self.training.settings.items() if ".offload_" not in key}
        return {"offload_optimizer": None, "offload_parameters": None, "settings": settings}


class Restaged(_SavedOtherwise):
    """Stages 1 and 2 have one layout. Stage 3 can share a checkpoint with them only as a universal one."""

    option = "restaged"
    traits = awkward_option(
        option,
        "saved at another stage",
        *("stage2 bf16 resume", "stage1 odd-sizes resume", "stage3 odd-sizes universal", "stage2 bf16 universal"),
        axis="saved",
        needs="stage1|stage2|universal resume|universal",
    )

    def at_saving(self) -> dict[str, Any]:
        universal = self.training.resume != "checkpoint"
        return {"stage": {1: 2, 2: 3 if universal else 1, 3: 2}[self.training.stage]}
