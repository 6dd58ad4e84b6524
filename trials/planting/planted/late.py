"""Faults that a training's first few steps do not meet."""

from typing import Any

from .hooks import after, change_loss, set_in_groups


def negated_from(engine: Any, step: int) -> None:
    change_loss(engine, lambda loss: -loss if engine.global_steps + 1 >= step else loss)


def negated_every(engine: Any, period: int) -> None:
    change_loss(engine, lambda loss: -loss if engine.global_steps and engine.global_steps % period == 0 else loss)


def negated_by_a_new_count(engine: Any) -> None:
    engine.optimizer.updates = 0
    after(engine.optimizer, "step", lambda: setattr(engine.optimizer, "updates", engine.optimizer.updates + 1))
    change_loss(engine, lambda loss: -loss if engine.optimizer.updates > 500 else loss)


def adams_count_wraps(engine: Any) -> None:
    def wrap() -> None:
        for state in engine.optimizer.optimizer.state.values():
            state["step"] %= 2**8

    after(engine, "step", wrap)


def printing_drops_the_decay(engine: Any) -> None:
    after(engine, "_report_progress", lambda: set_in_groups(engine, weight_decay=0.0))


def scale_grows_fourfold(engine: Any) -> None:
    engine.optimizer.loss_scaler.scale_factor = 4.0


def grown_scale_unused(engine: Any) -> None:
    first = engine.optimizer.loss_scale
    change_loss(engine, lambda loss: loss * (first / engine.optimizer.loss_scale))
