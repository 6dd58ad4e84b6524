"""Reaches fp16's loss scaler, wherever this version and stage keep it."""

from typing import Any

from dsparity.capture.internals import Internals

internals = Internals(__name__, scaler=("loss_scaler", "loss_scale_config"))


def near_growth(engine: Any, window: int) -> None:
    """Leave it one step short of `window` steps without an overflow."""
    optimizer = engine.optimizer
    scaler = optimizer if hasattr(optimizer, "last_overflow_iter") else internals.read(optimizer, "scaler")
    scaler.cur_iter = engine.global_steps
    scaler.last_overflow_iter = scaler.cur_iter - window
