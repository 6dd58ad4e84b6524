"""Judges the optimizer's work, against a float64 one that is fed DeepSpeed's own gradient.

Adam makes a full step of a tiny gradient's error, so the update cannot be judged from the reference's gradient.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from dsparity.parity.dtypes import FP32_ROUNDOFF, TORCH, roundoff
from dsparity.parity.expectations import Expectations, optimizer_of
from dsparity.parity.optimizers.algorithm import Algorithm, Shadow, State
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.parity.rule import Checker, Triple
from dsparity.parity.snapshot import Snapshot
from dsparity.schemas.training import Dtype, Optimizer, Training

#: A larger model's tensors are stepped again for each quantity, and are not kept in float64 all at once.
_MOST_ELEMENTS_KEPT = 2**22


class UpdateJudge:
    def __init__(
        self, training: Training, features: Sequence[Expectations], checker: Checker, device: torch.device
    ) -> None:
        self._features = features
        self._training, self._checker, self._device = training, checker, device
        #: The steps applied before the one being judged.
        self.applied = 0
        #: How far the optimizer's count is ahead of that.
        self._ahead = 0
        #: By tensor, the applied steps that left it alone for want of a gradient.
        self._rests: Counter[str] = Counter()
        self._shadows: dict[str, tuple[Shadow, Shadow]] = {}
        self._history: dict[str, tuple[tuple[Optimizer, Tensor, Tensor], ...]] = {}

    @property
    def is_blind(self) -> bool:
        """Whether this step leaves no trace of its gradient: no moment, and a learning rate of 0."""
        return not self._algorithm("").moments and self._algorithm("").spec.lr == 0

    def leap(self, steps: int) -> None:
        self._ahead += steps

    def shows_gradient(self, name: str) -> bool:
        return self._algorithm(name).shadow(None, 1) is None

    def judge_from_gradients(
        self,
        step: int,
        gradients: dict[str, tuple[Tensor, Tensor]],
        dtype: torch.dtype,
        before: Snapshot,
        after: Snapshot,
    ) -> None:
        """For tensors that do not show their gradient. Each has the reference's, and the yardstick's in `dtype`."""
        triples = {}
        for name, both in gradients.items():
            algorithm, weight = self._algorithm(name), self._state(before, name).weight
            if name not in self._shadows:
                made = [algorithm.shadow(rounding, len(after.ranks)) for rounding in (None, dtype)]
                self._shadows[name] = cast(tuple[Shadow, Shadow], tuple(made))
            shadows, seen = self._shadows[name], self._state(after, name).weight - weight
            exact, rounded = (
                shadow.update(algorithm.spec, weight, gradient, seen)
                for shadow, gradient in zip(shadows, both, strict=True)
            )
            kept = (weight + rounded).to(self._held_in(after.masters[name], self._training.precision.masters))
            firm = shadows[0].firm
            triples[name] = Triple(firm(seen), firm(exact), firm(kept.double() - weight))
            if objection := shadows[0].objection:
                self._checker.fault("wrong-choice", objection, step=step, quantity="update", tensor=name)
        betas = self._training.optimizer.betas
        floor = FP32_ROUNDOFF / (1 - max(betas))
        self._checker.compare("update", triples, floor, step=step)

    def gradient(self, name: str, before: Snapshot, after: Snapshot) -> tuple[Tensor | None, float]:
        """The gradient that was applied, if any, and the error that recovering it may have added."""
        algorithm, precision = self._algorithm(name), self._training.precision
        if algorithm.moments and name not in after.first:
            return None, 0.0
        found, gain = algorithm.applied_gradient(self._state(before, name), self._state(after, name))
        stored = (
            (after.first[name], precision.moments) if algorithm.moments else (after.masters[name], precision.masters)
        )
        return found, 2 * roundoff(self._held_in(*stored)) * gain

    def judge(self, step: int, names: list[str], resting: list[str], before: Snapshot, after: Snapshot) -> None:
        """`names` were stepped, and `resting` were rightly left alone."""
        precision, algorithm = self._training.precision, self._algorithm(names[0] if names else "")
        names = [name for name in names if name in after.first or not algorithm.moments]

        is_small = sum(after.masters[name].numel() for name in names) <= _MOST_ELEMENTS_KEPT

        @functools.lru_cache(maxsize=None if is_small else 1)
        def stepped(name: str, count: int) -> tuple[Triple, Triple]:
            own, state, reached = self._algorithm(name), self._state(before, name), self._state(after, name)
            gradient, _ = own.applied_gradient(state, reached)
            exact, rounded = (own.step(count, state, gradient, kind) for kind in (torch.double, torch.float))
            kept = rounded.weight.to(self._held_in(after.masters[name], precision.masters)).double()
            actual = torch.where(own.undecided(state, gradient, FP32_ROUNDOFF), kept, reached.weight)
            update = Triple(actual - state.weight, exact.weight - state.weight, kept - state.weight)
            return update, Triple(reached.second, exact.second, rounded.second)

        def miss(name: str, count: int) -> float:
            update = stepped(name, count)[0]
            assert update.actual is not None
            return (update.actual - update.reference).norm().item()

        def count_of(name: str) -> int:
            """Some optimizers count steps for each tensor, and some for all together."""
            count = self.applied + 1 + self._ahead
            return (
                min(count, count - self._rests[name], key=lambda one: miss(name, one)) if self._rests[name] else count
            )

        if names and self.applied == 0 and miss(names[0], 2) < miss(names[0], 1) / 100:
            # Said once, and then allowed for, so that it does not drown whatever else is wrong with the updates.
            self._checker.fault(
                "count-ahead", "Adam's step count is 1 ahead, which shrinks its early updates", step=step
            )
            self._ahead = 1
        # Native optimizers hold the betas in fp32, and 1 - beta magnifies that rounding.
        moments = (
            self._held_in(after.first[names[0]], precision.moments) if names and algorithm.moments else torch.float32
        )
        floor = roundoff(moments) + FP32_ROUNDOFF / (1 - max(algorithm.spec.betas))
        self._checker.compare_lazily("update", names, lambda name: stepped(name, count_of(name))[0], floor, step=step)
        if len(algorithm.moments) > 1:
            self._checker.compare_lazily(
                "second moment", names, lambda name: stepped(name, count_of(name))[1], 2 * floor, step=step
            )
        self._rests.update(resting)
        for name in names if algorithm.replays else ():
            state = self._state(before, name)
            self._history[name] = (
                *state.history,
                (self._algorithm(name).spec, state.weight, after.first[name].clone()),
            )

    def _algorithm(self, name: str) -> Algorithm:
        return algorithm_of(optimizer_of(self._features, self._training.optimizer, name, self.applied))

    def _state(self, snapshot: Snapshot, name: str) -> State:
        weight = snapshot.masters[name].to(self._device, torch.float64)
        moments = (snapshot.first, snapshot.second)
        first, second = (held[name].to(weight) if name in held else torch.zeros_like(weight) for held in moments)
        return State(weight, first, second, self._history.get(name, ()))

    def _held_in(self, state: Tensor, promised: Dtype) -> torch.dtype:
        """The dtype that state is held to."""
        return TORCH[promised] if all(feature.promises_fp32_state for feature in self._features) else state.dtype
