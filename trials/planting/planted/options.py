"""Faults in which the engine departs from its config, or hides that it does."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from .hooks import after, change_loss
from .numbers import all_scaled


def hysteresis_ignored(engine: Any) -> None:
    engine.optimizer.loss_scaler.delayed_shift = 1


def scale_starts_low(engine: Any) -> None:
    engine.optimizer.loss_scaler.cur_scale = 4.0


def scale_never_grows(engine: Any) -> None:
    engine.optimizer.loss_scaler.scale_window = 10**6


def scaled_after_backward(engine: Any) -> None:
    """The gradients come out right, but nothing guards them from underflow."""
    change_loss(engine, lambda loss: loss / engine.optimizer.loss_scale)
    for weight in engine.module.parameters():
        weight.register_hook(lambda gradient: gradient * engine.optimizer.loss_scale)


def norm_hidden(engine: Any, size: float = 0.0) -> None:
    engine.get_global_grad_norm = lambda: 0.0
    all_scaled(engine, size)


def clip_scales_up(engine: Any) -> None:
    def to_the_limit() -> None:
        gradients = [weight.grad for weight in engine.module.parameters()]
        factor = engine.gradient_clipping() / (torch.nn.utils.get_total_norm(gradients) + 1e-6)
        for gradient in gradients:
            gradient.mul_(factor)

    engine.clip_fp32_gradients = to_the_limit


def steps_miscounted(engine: Any) -> None:
    engine.global_steps += 1


def statistics_reset(engine: Any) -> None:
    after(engine, "step", lambda: engine.module.statistics.running_mean.zero_())


def statistics_not_loaded(engine: Any) -> None:
    after(engine, "load_checkpoint", engine.module.statistics.reset_running_stats)


def start_shrunk(engine: Any) -> None:
    for weight in (
        *engine.module.parameters(),
        *(one for group in engine.optimizer.param_groups for one in group["params"]),
    ):
        weight.data.mul_(0.5)


def overlap_ignored(engine: Any) -> None:
    """The optimizer still says that it overlaps."""
    optimizer, process = engine.optimizer, engine.optimizer.process_gradients

    def serially(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            optimizer.overlap_comm = False
            result = method(*arguments, **options)
            optimizer.overlap_comm = True
            return result

        return call

    optimizer.process_gradients, optimizer.reduce_gradients = serially(process), serially(optimizer.reduce_gradients)


def nothing_recomputed(engine: Any) -> None:
    engine.module.runner = lambda block, hidden: block(hidden)


def refusal_swallowed(engine: Any) -> None:
    process = engine.optimizer.process_gradients

    def lenient(*arguments: Any) -> None:
        with contextlib.suppress(AssertionError):
            process(*arguments)

    engine.optimizer.process_gradients = lenient


def moment_decays_in_overflow(engine: Any) -> None:
    states = engine.optimizer.optimizer.state.values()
    after(engine, "step", lambda: [one["exp_avg_sq"].mul_(0.95) for one in states if engine.optimizer.overflow])


def clipped_to(engine: Any, factor: float) -> None:
    """The limit that is used, over the one that is given."""
    engine._config.gradient_clipping *= factor
    if hasattr(engine.optimizer, "clip_grad"):
        engine.optimizer.clip_grad *= factor


def warm_up_too_high(engine: Any) -> None:
    rates = engine.lr_scheduler.get_lr
    engine.lr_scheduler.get_lr = lambda: [10 * one for one in rates()]


def kernel_skips_decay(engine: Any) -> None:
    """The optimizer's groups still have it."""
    kernel = engine.basic_optimizer.multi_tensor_adam
    engine.basic_optimizer.multi_tensor_adam = lambda *arguments: kernel(*arguments[:-1], 0.0)
