"""Clipping by the norm of all gradients together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dsparity.schemas.training import Training
from dsparity.schemas.trait import EVERYWHERE, KNOWN_DEFECT, Trait
from dsparity.schemas.verdict import Effect, StepFacts
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import RankView, Snapshot

#: A norm within this factor of the limit shows neither side of it.
_CLEARANCE = 1.2


class ReadNorm(Hooks):
    def report(self, view: RankView) -> None:
        from dsparity.capture import engine_state

        view.gradient_norm = engine_state.gradient_norm(self.engine) if view.losses else None


class Clipping(Expects):
    #: By step.
    _hid_norm: tuple[bool, ...] = ()

    def check_step(self, checker: Checker, step: int, before: Snapshot, after: Snapshot, skipped: bool) -> None:
        self._hid_norm += (any(view.gradient_norm is None for view in after.ranks),)

    def reference_effects(self, steps: Sequence[StepFacts]) -> Iterator[Effect]:
        clipped, spared = self._cases(steps)
        yield Effect(option="gradient_clipping", statement="a step's gradients were clipped", shown=clipped)
        yield Effect(option="", statement="a step's gradients were under the limit", shown=spared)
        reported = not any(hid and step.norm for hid, step in zip(self._hid_norm, steps, strict=True))
        required = self.training.stage > 0  # without ZeRO, only some of DeepSpeed's optimizers keep it
        yield Effect(option="", statement="the engine reports the gradients' norm", shown=reported, required=required)

    def follow_ups(self, steps: Sequence[StepFacts]) -> Iterator[tuple[str, Training]]:
        """Clipping hides a factor common to all gradients, and a step under the limit shows nothing of clipping."""
        norms, (clipped, spared) = [step.norm for step in steps if step.norm], self._cases(steps)
        if norms and not spared:
            yield "at steps that are not clipped", self.training.replace(clipping=max(norms) * _CLEARANCE**2)
        if norms and not clipped:
            yield "at steps that are clipped", self.training.replace(clipping=min(norms) / _CLEARANCE**2)

    def _cases(self, steps: Sequence[StepFacts]) -> tuple[bool, bool]:
        """Whether some step's norm is clearly over the limit, and whether some step's is clearly under it."""
        ratios = [step.norm / self.training.clipping for step in steps if step.norm]
        return any(ratio > _CLEARANCE for ratio in ratios), any(ratio < 1 / _CLEARANCE for ratio in ratios)

    def applied_gradients(self, gradients: dict[str, Tensor]) -> dict[str, Tensor]:
        from dsparity.parity.training import norm_of_all

        factor = (self.training.clipping / (norm_of_all(gradients) + 1e-6)).clamp(max=1)  # the 1e-6 is torch's own
        return {name: gradient * factor for name, gradient in gradients.items()}


FEATURES = (
    Feature(
        Trait("clipping", "clipping that bites", {"clipping": 0.125}, tried_with=("stage0", *EVERYWHERE)),
        when=lambda training: training.clipping > 0,
        clashes={"stage0 clipping scalar": KNOWN_DEFECT},
        hooks=ReadNorm,
        expects=Clipping,
    ),
)
