"""The loss scale that the config's `fp16` section asks for, step by step."""

from collections.abc import Mapping
from typing import Any


class Scaler:
    def __init__(self, section: Mapping[str, Any], lag: int) -> None:
        """Releases differ on whether the scale grows in a window's last step, or `lag` steps after it."""
        self.is_static, self._lag = bool(section.get("loss_scale")), lag
        self.scale = float(section.get("loss_scale") or 2 ** section.get("initial_scale_power", 16))
        self.window, self._floor = section.get("loss_scale_window", 1000), section.get("min_loss_scale", 1)
        self._hysteresis, self._consecutive = section.get("hysteresis", 2), section.get("consecutive_hysteresis")
        self._patience, self._clean_steps = self._hysteresis, 0

    def near_growth(self) -> None:
        self._clean_steps = self.window - 1

    def resume(self, clean_steps: int, patience: int | None) -> None:
        self._clean_steps, self._patience = clean_steps, patience or self._hysteresis

    def update(self, overflowed: bool) -> None:
        if self.is_static:
            return
        if overflowed:
            self._clean_steps = 0
            if self._patience > 1:
                self._patience -= 1
            else:
                self.scale = max(self.scale / 2, self._floor)
            return
        self._clean_steps += 1
        grows = self._clean_steps > self._lag and (self._clean_steps - self._lag) % self.window == 0
        if grows:
            self.scale *= 2
        if grows or self._consecutive:
            self._patience = self._hysteresis


def readings(section: Mapping[str, Any]) -> list[Scaler]:
    """The documented ones first. Given no setting of the scale at all, older releases use the scaler's own defaults."""
    is_bare = section.keys().isdisjoint(("initial_scale_power", "loss_scale_window", "min_loss_scale", "hysteresis"))
    sections = [section, *([{**section, "initial_scale_power": 32, "hysteresis": 1}] if is_bare else [])]
    return [Scaler(one, lag) for one in sections for lag in (0, 1)]


def wrong_move(was: float, now: float, skipped: bool, wanted: float) -> str:
    """Words to follow "the loss scale"."""
    move = f"stayed at {was:g}" if now == was else f"went from {was:g} to {now:g}"
    return f"{move} in {'a skipped' if skipped else 'an applied'} step, where the config gives {wanted:g}"
