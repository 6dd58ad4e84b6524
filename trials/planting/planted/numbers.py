"""Faults that make gradients, updates or saved state wrong."""

from typing import Any

import torch
from torch import Tensor

from .hooks import TENSOR, after, change_gradient, change_loss, set_in_groups


def all_scaled(engine: Any, size: float) -> None:
    change_loss(engine, lambda loss: loss * (1 + size))


def one_scaled(engine: Any, size: float) -> None:
    change_gradient(engine, lambda gradient: (gradient.double() * (1 + size)).to(gradient.dtype))


def last_scaled_in_bf16(engine: Any, size: float) -> None:
    *_, last = engine.module.parameters()
    last.register_hook(lambda gradient: gradient * (1 + size) if gradient.dtype == torch.bfloat16 else gradient)


def micro_batches_summed(engine: Any) -> None:
    change_loss(engine, lambda loss: loss * engine.gradient_accumulation_steps())


def rank_dropped(engine: Any) -> None:
    change_loss(engine, lambda loss: loss * (engine.global_rank != 1))


def micro_batch_dropped(engine: Any) -> None:
    change_loss(engine, lambda loss: loss * (engine.micro_steps % 4 != 1))


def last_element_dropped(engine: Any) -> None:
    change_gradient(engine, lambda gradient: gradient.put(torch.tensor([-1]), gradient.new_zeros(1)))


def shard_not_updated(engine: Any) -> None:
    if engine.global_rank == 1:
        set_in_groups(engine, lr=0.0)


def rows_swapped(engine: Any) -> None:
    change_gradient(engine, lambda gradient: gradient.roll(len(gradient) // 2, 0))


def stale_gradient(engine: Any) -> None:
    seen: list[Tensor] = []

    def previous(gradient: Tensor) -> Tensor:
        seen[:] = [*seen[-1:], gradient.clone()]
        return seen[0].clone()

    change_gradient(engine, previous)


def gradients_not_cleared(engine: Any) -> None:
    engine.zero_grad = lambda: None


def no_step(engine: Any) -> None:
    engine.step = engine.optimizer.zero_grad


def stale_weight(engine: Any, name: str = TENSOR) -> None:
    weight = engine.module.get_parameter(name)
    start = weight.detach().clone()
    after(engine, "step", lambda: weight.data.copy_(start))


def ranks_drift(engine: Any, name: str = TENSOR) -> None:
    after(engine, "step", lambda: engine.module.get_parameter(name).view(-1)[0].add_(1e-5 * engine.global_rank))


def masters_rounded(engine: Any) -> None:
    masters = engine.optimizer.single_partition_of_fp32_groups
    after(engine, "step", lambda: [master.copy_(master.bfloat16()) for master in masters])


def no_weight_decay(engine: Any) -> None:
    set_in_groups(engine, weight_decay=0.0)


def default_beta(engine: Any) -> None:
    set_in_groups(engine, betas=(engine.optimizer.param_groups[0]["betas"][0], 0.999))


def groups_merged(engine: Any) -> None:
    set_in_groups(engine, lr=engine.optimizer.param_groups[0]["lr"])


def schedule_ahead(engine: Any) -> None:
    engine.lr_scheduler.step()


def frozen_decays(engine: Any) -> None:
    frozen = [weight for weight in engine.module.parameters() if not weight.requires_grad]
    after(engine, "step", lambda: [weight.mul_(0.9998) for weight in frozen])


def overflow_ignored(engine: Any) -> None:
    engine.optimizer.has_overflow = lambda *_, **__: False
    engine.optimizer.scaled_global_norm = lambda: torch.tensor(1.0)  # which would show the overflow too


def loss_scale_drifts(engine: Any) -> None:
    scaler = engine.optimizer.loss_scaler
    after(engine, "step", lambda: setattr(scaler, "cur_scale", scaler.cur_scale / 2))


def moments_not_loaded(engine: Any) -> None:
    inner = engine.optimizer.optimizer
    after(engine, "load_checkpoint", lambda: [state["exp_avg_sq"].zero_() for state in inner.state.values()])


def saved_in_16_bits(engine: Any) -> None:
    save = engine.save_checkpoint

    def lossy(*arguments: Any, **options: Any) -> Any:
        for master in engine.optimizer.single_partition_of_fp32_groups:
            master.data.copy_(master.bfloat16())
        return save(*arguments, **options)

    engine.save_checkpoint = lossy
