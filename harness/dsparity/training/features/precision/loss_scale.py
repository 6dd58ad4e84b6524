"""fp16's loss scale, and the steps that it skips."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from dsparity.schemas.course import EARLY_STEPS
from dsparity.schemas.training import Training
from dsparity.schemas.trait import AWKWARD, EVERYWHERE, OFFLOADED, model_option, setting
from dsparity.schemas.verdict import HALVED_AT_GROWTH, Effect, StepFacts
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Hooks, Result
from dsparity.training.features.spec import Feature
from dsparity.watcher.scaler import Scaler, wrong_move

if TYPE_CHECKING:
    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import RankView, Snapshot

_OVERFLOWING = tuple(f"stage{stage} fp16 overflow" for stage in (1, 2, 3))
#: Autocast uses torch's `GradScaler` as it comes.
_GRAD_SCALER = {"hysteresis": 1, "loss_scale_window": 2000, "min_loss_scale": 0}


class ReadScale(Hooks):
    def report(self, view: RankView) -> None:
        from dsparity.capture import engine_state

        view.loss_scale = engine_state.loss_scale(self.engine)

    def leap(self) -> None:
        from dsparity.capture import loss_scaler

        if _leaps_to_growth(self.training):
            loss_scaler.near_growth(self.engine, _scaler(self.training).window)


class LossScaling(Expects):
    def __init__(self, training: Training, exempt: frozenset[Invariant]) -> None:
        super().__init__(training, exempt)
        #: The readings of the config that the engine has kept to so far.
        self._scalers = [_scaler(training, lag) for lag in (0, 1)]
        self._start, self._moves, self._strayed = self._scalers[0].scale, set[float](), False
        self._hastened = self._grew = self._halved = False

    def saw_leap(self) -> None:
        self._hastened = _leaps_to_growth(self.training)
        for scaler in self._scalers if self._hastened else ():
            scaler.near_growth()

    def gradient_factors(self) -> tuple[float, ...]:
        """DeepSpeed unscales by the scale that has just grown. That fails a training only if its window is short."""
        return (0.5,) if self._hastened and self._grew else ()

    def saw_gradient_factor(self) -> None:
        self._halved = True

    def loss_scale(self) -> float:
        return max(scaler.scale for scaler in self._scalers)

    def check_start(self, checker: Checker, start: Snapshot) -> None:
        if found := next((view.loss_scale for view in start.ranks if view.loss_scale != self._start), None):
            self._stray(
                checker, "scale-not-as-given", f"starts at {found:g}, where the config gives {self._start:g}", 0, found
            )

    def check_step(self, checker: Checker, step: int, before: Snapshot, after: Snapshot, skipped: bool) -> None:
        was, scales = self.loss_scale(), [view.loss_scale for view in after.ranks]
        self._grew = scales[0] == 2 * (before.ranks[0].loss_scale or was)  # it may have strayed, which is told once
        for scaler in self._scalers:
            scaler.update(skipped)
        if None in scales:  # a loop that has no engine to ask
            return
        if len(set(scales)) > 1:
            checker.fault("scales-differ", f"the ranks are out of step: their loss scales are {scales}", step=step)
        elif kept := [scaler for scaler in self._scalers if scaler.scale == scales[0]]:
            self._scalers = kept
            self._moves.add(kept[0].scale / was)
        elif not self._strayed:
            found = scales[0] or 0.0
            self._stray(checker, "scale-moved", wrong_move(was, found, skipped, self.loss_scale()), step, found)

    def reference_effects(self, steps: Sequence[StepFacts]) -> Iterator[Effect]:
        overflowed, static = any(step.skipped for step in steps), self._scalers[0].is_static
        yield Effect(option="", statement=HALVED_AT_GROWTH, shown=self._halved)
        if "overflow" in self.training.model_options:
            yield Effect(option="overflow", statement="a step that overflowed was skipped", shown=overflowed)
        for key, statement, shown in (
            ("fp16.loss_scale", "the loss scale is the static one", static),
            ("fp16.hysteresis", "an overflow moved the loss scale as its hysteresis says", overflowed and not static),
            ("fp16.loss_scale_window", "the loss scale grew after its window", 2 in self._moves),
        ):
            if key in self.training.settings:
                yield Effect(option=key, statement=statement, shown=shown and not self._strayed)

    def _stray(self, checker: Checker, symptom: str, words: str, step: int, found: float) -> None:
        self._strayed = True
        checker.fault(symptom, f"the loss scale {words}", step=step, size=abs(found / self.loss_scale() - 1))


class ScaledLoss(Hooks):
    """An engine that neither scales nor unscales passes a short run, and lets a long one's gradients underflow."""

    def begin_judged_run(self) -> None:
        self._arrived: list[float] = []
        # A hook would break a compiled graph, and ranks that share a batch have each a part of its loss, or none.
        self._watches = self.rank.segment.first == 0 and self.mesh.replica_ranks == 1 and not self.training.compiles
        self._watches &= self.training.loop == "deepspeed"  # the other loops weigh each micro-batch
        if self._watches:
            self._hook = self.rank.model.register_forward_hook(self._watch_loss, prepend=True)

    def saw_step(self, results: list[Result]) -> None:
        if results and self._watches:
            self._hook.remove()

    def evidence(self) -> Iterator[Effect]:
        scale = self.training.settings.get("fp16.loss_scale") or 2**self.training.precision.loss_scale_power
        assert isinstance(scale, int | float)
        # Over a step's micro-batches they add up to the scale, unless the engine averages them further down.
        shown = any(math.isclose(sum(self._arrived), scale * n, rel_tol=0.01) for n in (1, self.training.accumulation))
        statement = "backward starts from the loss times the loss scale"
        yield Effect(option="loss scaling", statement=statement, shown=shown, required=bool(self._arrived))

    def _watch_loss(self, _model: object, _inputs: object, result: Result) -> None:
        if result[0].requires_grad:
            result[0].register_hook(lambda gradient: self._arrived.append(gradient.item()))


def _scaler(training: Training, lag: int = 0) -> Scaler:
    given = {key.removeprefix("fp16."): one for key, one in training.settings.items() if key.startswith("fp16.")}
    section = _GRAD_SCALER if training.precision.autocast else given
    return Scaler({"initial_scale_power": training.precision.loss_scale_power, **section}, lag)


def _leaps_to_growth(training: Training) -> bool:
    """Whether the leap takes the scale to the end of a window that the first steps are too few for."""
    scaler = _scaler(training)
    return scaler.window >= EARLY_STEPS and not (scaler.is_static or training.precision.autocast)


def _config(training: Training, ranks: int) -> dict[str, Any]:
    """An engine that ignores a static scale then starts from another one."""
    other = abs(training.precision.loss_scale_power - 3) or 1
    return {"fp16.initial_scale_power": other} if _scaler(training).is_static else {}


FEATURES = (
    Feature(
        when=lambda training: training.precision.is_scaled,
        related=(
            model_option(
                "overflow",
                "an overflow in one tensor on one rank",
                needs="fp16|fp16-autocast",
                tried_with=tuple(f"{context} {dtype}" for dtype in ("fp16", "bf16") for context in EVERYWHERE),
            ),
            model_option(
                "nan-gradient",
                "NaN in place of that inf",
                needs="overflow",
                excluded=AWKWARD,
                tried_with=tuple(f"{context} fp16 overflow" for context in ("stage2", "stage3", OFFLOADED)),
            ),
            model_option(
                "second-overflow",
                "another two steps later",
                needs="overflow",
                excluded=AWKWARD,
                tried_with=("stage2 fp16 overflow",),
            ),
            setting(
                "consecutive-hysteresis",
                "fp16",
                {"fp16.consecutive_hysteresis": True},
                axis="scaler",
                excluded=AWKWARD,
                tried_with=("stage2 fp16 overflow consecutive-hysteresis second-overflow",),
            ),
            setting("static-scale", "fp16", {"fp16.loss_scale": 256}, axis="scaler", tried_with=_OVERFLOWING),
            setting("no-hysteresis", "fp16", {"fp16.hysteresis": 1}, axis="scaler", tried_with=_OVERFLOWING),
            setting(
                "growing-scale",
                "fp16",
                {"fp16.loss_scale_window": 2},
                excluded="a known defect",
                tried_with=("stage1 fp16", "stage2 fp16", "stage3 fp16", "stage2 fp16 overflow"),
            ),
        ),
        clashes={
            "frozen-embedding overflow": "the overflow is planted in the embedding's gradient",
            "overflow static-scale": "each stage has a scenario of its own for it",
        },
        hooks=ReadScale,
        expects=LossScaling,
        config=_config,
    ),
    Feature(when=lambda training: training.precision.compute == "fp16", hooks=ScaledLoss),
)
