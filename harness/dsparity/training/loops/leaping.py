"""Moves an engine's counts of steps ahead, as if it had trained for long."""

from collections import deque
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from dsparity.capture import engine_state
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.course import LATE_STEP
from dsparity.training.features.registry import Features


class Leap:
    """A count is any integer of the engine, its optimizer or its timer that rose in each of the last two steps.

    So one that a later DeepSpeed adds is moved too.
    """

    def __init__(self, engine: Any, features: Features) -> None:
        self._engine, self._features = engine, features
        self._holders = [vars(one) for one in (engine, engine.optimizer, engine.tput_timer)]
        self._seen: deque[list[dict[str, int]]] = deque(maxlen=3)

    def note(self) -> None:
        """After each step."""
        self._seen.append([{name: one for name, one in held.items() if type(one) is int} for held in self._holders])

    def take(self, taken: int) -> int:
        """Make the step after `taken` the first late one. Returns how many are counted without being taken."""
        steps = LATE_STEP - 1 - taken
        for held, first, second, third in zip(self._holders, *self._seen, strict=True):
            for name, now in third.items():
                if name != "skipped_steps" and first.get(name, now) < second.get(name, now) < now:
                    held[name] += steps * (now - second[name])
        replays = algorithm_of(self._features.training.optimizer).replays
        if not replays and all(one.optimizer_leaps for one in self._features.expectations):
            self._age_optimizer(steps)
        return steps

    def _age_optimizer(self, steps: int) -> None:
        """Its count is kept by tensor or by group, and may be one tensor that several share."""
        held = (engine_state.basic_optimizer(self._engine), *vars(self._engine.optimizer).values())
        optimizers, moved = {one for one in held if isinstance(one, Optimizer)}, set()  # partial offload has two
        for state in (state for one in optimizers for state in (*one.state.values(), *one.param_groups)):
            count = state.get("step")
            if isinstance(count, int):
                state["step"] += steps
            elif isinstance(count, Tensor) and count.data_ptr() not in moved:
                moved.add(count.data_ptr())
                count += steps
