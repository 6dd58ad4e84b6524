"""Reaches fp16's loss scaler, wherever this version and stage keep it."""

from typing import Any

from dsparity.capture.internals import Internals

internals = Internals(__name__, scaler=("loss_scaler", "loss_scale_config"))


def near_growth(engine: Any, window: int) -> None:
    """Leave it one step short of `window` steps without an overflow."""
    scaler = _scaler(engine)
    scaler.cur_iter = engine.global_steps
    scaler.last_overflow_iter = scaler.cur_iter - window


def progress(engine: Any) -> tuple[int, int | None] | None:
    """The steps since its last overflow, and what is left of its hysteresis if it has any. None for a static scale."""
    if not engine.fp16_enabled() or getattr(scaler := _scaler(engine), "last_overflow_iter", None) is None:
        return None
    return scaler.cur_iter - scaler.last_overflow_iter - 1, getattr(scaler, "cur_hysteresis", None)


def _scaler(engine: Any) -> Any:
    optimizer = engine.optimizer
    return optimizer if "cur_scale" in vars(optimizer) else internals.read(optimizer, "scaler")
