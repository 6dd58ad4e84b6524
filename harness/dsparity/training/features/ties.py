"""A model with a ReLU or a router makes choices that rounding can decide. The reference is told what the run chose."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsparity.schemas.training import Training
from dsparity.training.features.feature import Feature

if TYPE_CHECKING:
    from dsparity.parity.snapshot import RankView


class Ties(Feature):
    @classmethod
    def is_on(cls, training: Training) -> bool:
        """The other built-in models are smooth, and a compiled graph cannot be watched."""
        return bool(training.model.kind == "user" or getattr(training.model, "experts", 0)) and not training.compiles

    def begin_judged_run(self) -> None:
        from dsparity.parity.choices import Noting

        self._noting = Noting.around(self.rank.engine.module)

    def report(self, view: RankView) -> None:
        view.choices = self._noting.take()
