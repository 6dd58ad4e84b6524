"""A second model that only runs forward, in an engine without an optimizer, as DPO and distillation have."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.trait import awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Feature, Forward, Result

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.replay import Batch
    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import Snapshot

_SHARED_KEYS = ("train_micro_batch_size_per_gpu", "bf16", "fp16", "torch_autocast")
#: It shows only that the teacher is its own model, and so needs no yardstick.
_TOLERANCE = 0.1


class Teacher(Feature):
    option = "teacher"
    traits = awkward_option(
        option,
        "a second model that only runs forward",
        "stage2",
        "stage2 bf16",
        "stage3",
        "stage3 bf16 cpu-both checkpointing",
        any_model=False,
    )

    def start(self) -> None:
        import deepspeed

        keys = (*_SHARED_KEYS, *["zero_optimization"] * (self.training.stage == 3))
        config = {key: copy.deepcopy(value) for key, value in self.rank.config.items() if key in keys}
        self._teacher = deepspeed.initialize(model=self._model(), config=config)[0]

    def forward(self, inner: Forward) -> Forward:
        import torch

        def and_the_teachers(batch: Batch) -> tuple[Tensor, Result]:
            found = inner(batch)
            with torch.no_grad():
                self._batch, self._logits = batch, self._teacher(**batch)[1]
            return found

        return and_the_teachers

    def proofs(self) -> Iterator[Claim]:
        batch = {name: (one.float() if one.is_floating_point() else one).cpu() for name, one in self._batch.items()}
        wanted = self._model()(**batch)[1]
        error = float((self._logits.cpu() - wanted).norm() / wanted.norm())
        yield Claim.of("the second model gives its own logits", error < _TOLERANCE, f"a relative error of {error:.2g}")

    def end_judged_run(self, trained: Snapshot, checker: Checker) -> None:
        self._teacher.destroy()

    def _model(self) -> Any:
        from dsparity.training.models import registry as models

        return models.seeded(self.training.model, self.rank.seed + 2).eval()
