"""The faults of an engine. This file is copied into a DeepSpeed, where `planted.json` says which are on."""

import builtins
import contextlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_TENSOR = "blocks.2.up.weight"


def _switch() -> Any:
    return json.loads(Path(__file__).with_suffix(".json").read_text())


def install(engine_class: Any) -> None:
    build = engine_class.__init__
    if "unimportable" in _switch()["faults"]:
        raise KeyError("planted")

    def faulty(engine: Any, *arguments: Any, config_class: Any, **options: Any) -> None:
        switch = _switch()
        faults = switch["faults"] if switch["stage"] in (None, config_class.zero_optimization_stage) else {}
        for name in faults.keys() & _BEFORE:
            _BEFORE[name](config_class)
        build(engine, *arguments, config_class=config_class, **options)
        for name, given in faults.items():
            if name in globals():
                globals()[name](engine, *given)

    engine_class.__init__ = faulty


if __name__ == "deepspeed.planted":
    vars(builtins)["planted"] = lambda name: name in _switch()["faults"]

_BEFORE: dict[str, Callable[[Any], object]] = {
    "autocast_ignored": lambda config: setattr(config, "torch_autocast_enabled", False),
    "bf16_on_the_wire": lambda config: setattr(config, "communication_data_type", torch.bfloat16),
    "fp32_on_the_wire": lambda config: setattr(config, "communication_data_type", torch.float32),
    "clipping_ignored": lambda config: setattr(config, "gradient_clipping", 0.0),
    "offload_ignored": lambda config: setattr(config.zero_config, "offload_optimizer", None),
    "stage_ignored": lambda config: setattr(config, "zero_optimization_stage", 1),
    "a_bucket_a_tensor": lambda config: setattr(config.zero_config, "reduce_bucket_size", 1),
    "static_scale_ignored": lambda config: setattr(config.float16_config, "loss_scale", 0),
    "bucket_size_ignored": lambda config: setattr(config.zero_config, "reduce_bucket_size", 10**6),
    "round_robin_ignored": lambda config: setattr(config.zero_config, "round_robin_gradients", False),
    "sub_groups_ignored": lambda config: setattr(config.zero_config, "sub_group_size", 10**9),
    "persistence_ignored": lambda config: setattr(config.zero_config, "param_persistence_threshold", 0),
    "accumulation_dtype_ignored": lambda config: setattr(config, "grad_accum_dtype", None),
    "quantizers_off": lambda config: [
        section.update(zero_quantized_weights=False, zero_quantized_gradients=False)
        for section in (vars(config.zero_config), config._param_dict["zero_optimization"])
    ],
    "no_broadcast": lambda _: setattr(sys.modules["deepspeed.comm"], "broadcast", lambda *_, **__: None),
    "parameters_kept": lambda config: vars(config.zero_config).update(
        max_live_parameters=10**9, max_reuse_distance=10**9
    ),
}


def _change_loss(engine: Any, change: Callable[[Tensor], Tensor]) -> None:
    backward = engine.backward
    engine.backward = lambda loss, **options: backward(change(loss), **options)


def _change_gradient(engine: Any, change: Callable[[Tensor], Tensor]) -> None:
    engine.module.get_parameter(_TENSOR).register_hook(change)


def _after(owner: Any, method: str, action: Callable[[], object]) -> None:
    original = getattr(owner, method)

    def extended(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        with torch.no_grad():
            action()
        return result

    setattr(owner, method, extended)


def _in_backward(engine: Any, action: Callable[[], object], rank: int | None = None) -> None:
    backward = engine.backward

    def faulty_backward(loss: Tensor, **options: Any) -> Any:
        if rank in (None, engine.global_rank):
            action()
        return backward(loss, **options)

    engine.backward = faulty_backward


def _set_in_groups(engine: Any, **values: object) -> None:
    for group in engine.optimizer.param_groups:
        group.update(values)


def all_scaled(engine: Any, size: float) -> None:
    _change_loss(engine, lambda loss: loss * (1 + size))


def one_scaled(engine: Any, size: float) -> None:
    _change_gradient(engine, lambda gradient: (gradient.double() * (1 + size)).to(gradient.dtype))


def micro_batches_summed(engine: Any) -> None:
    _change_loss(engine, lambda loss: loss * engine.gradient_accumulation_steps())


def rank_dropped(engine: Any) -> None:
    _change_loss(engine, lambda loss: loss * (engine.global_rank != 1))


def micro_batch_dropped(engine: Any) -> None:
    _change_loss(engine, lambda loss: loss * (engine.micro_steps % 4 != 1))


def last_element_dropped(engine: Any) -> None:
    _change_gradient(engine, lambda gradient: gradient.put(torch.tensor([-1]), gradient.new_zeros(1)))


def shard_not_updated(engine: Any) -> None:
    if engine.global_rank == 1:
        _set_in_groups(engine, lr=0.0)


def rows_swapped(engine: Any) -> None:
    _change_gradient(engine, lambda gradient: gradient.roll(len(gradient) // 2, 0))


def stale_gradient(engine: Any) -> None:
    seen: list[Tensor] = []

    def previous(gradient: Tensor) -> Tensor:
        seen[:] = [*seen[-1:], gradient.clone()]
        return seen[0].clone()

    _change_gradient(engine, previous)


def gradients_not_cleared(engine: Any) -> None:
    engine.zero_grad = lambda: None


def no_step(engine: Any) -> None:
    engine.step = engine.optimizer.zero_grad


def stale_weight(engine: Any, name: str = _TENSOR) -> None:
    weight = engine.module.get_parameter(name)
    start = weight.detach().clone()
    _after(engine, "step", lambda: weight.data.copy_(start))


def ranks_drift(engine: Any, name: str = _TENSOR) -> None:
    _after(engine, "step", lambda: engine.module.get_parameter(name).view(-1)[0].add_(1e-5 * engine.global_rank))


def masters_rounded(engine: Any) -> None:
    masters = engine.optimizer.single_partition_of_fp32_groups
    _after(engine, "step", lambda: [master.copy_(master.bfloat16()) for master in masters])


def no_weight_decay(engine: Any) -> None:
    _set_in_groups(engine, weight_decay=0.0)


def default_beta(engine: Any) -> None:
    _set_in_groups(engine, betas=(engine.optimizer.param_groups[0]["betas"][0], 0.999))


def groups_merged(engine: Any) -> None:
    _set_in_groups(engine, lr=engine.optimizer.param_groups[0]["lr"])


def schedule_ahead(engine: Any) -> None:
    engine.lr_scheduler.step()


def frozen_decays(engine: Any) -> None:
    frozen = [weight for weight in engine.module.parameters() if not weight.requires_grad]
    _after(engine, "step", lambda: [weight.mul_(0.9998) for weight in frozen])


def overflow_ignored(engine: Any) -> None:
    engine.optimizer.has_overflow = lambda *_, **__: False
    engine.optimizer.scaled_global_norm = lambda: torch.tensor(1.0)  # which would show the overflow too


def loss_scale_drifts(engine: Any) -> None:
    scaler = engine.optimizer.loss_scaler
    _after(engine, "step", lambda: setattr(scaler, "cur_scale", scaler.cur_scale / 2))


def hysteresis_ignored(engine: Any) -> None:
    engine.optimizer.loss_scaler.delayed_shift = 1


def scale_starts_low(engine: Any) -> None:
    engine.optimizer.loss_scaler.cur_scale = 4.0


def scale_never_grows(engine: Any) -> None:
    engine.optimizer.loss_scaler.scale_window = 10**6


def scaled_after_backward(engine: Any) -> None:
    """The gradients come out right, but nothing guards them from underflow."""
    _change_loss(engine, lambda loss: loss / engine.optimizer.loss_scale)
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
    _after(engine, "step", lambda: engine.module.statistics.running_mean.zero_())


def statistics_not_loaded(engine: Any) -> None:
    _after(engine, "load_checkpoint", engine.module.statistics.reset_running_stats)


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
    _after(engine, "step", lambda: [one["exp_avg_sq"].mul_(0.95) for one in states if engine.optimizer.overflow])


def weights_quantized(engine: Any, bits: int) -> None:
    """Stands in for ZeRO++'s kernels, which need a GPU: each Linear's forward pass reads a rounded weight."""

    def forward(layer: Any, inputs: Tensor) -> Tensor:
        step = layer.weight.detach().abs().max() / (2 ** (bits - 1) - 1)
        rounding = (layer.weight.detach() / step).round() * step - layer.weight.detach()
        return torch.nn.functional.linear(inputs, layer.weight, layer.bias) + inputs @ rounding.T

    for layer in engine.module.modules():
        if isinstance(layer, torch.nn.Linear):
            vars(layer)["forward"] = forward.__get__(layer)


def moments_not_loaded(engine: Any) -> None:
    inner = engine.optimizer.optimizer
    _after(engine, "load_checkpoint", lambda: [state["exp_avg_sq"].zero_() for state in inner.state.values()])


def saved_in_16_bits(engine: Any) -> None:
    save = engine.save_checkpoint

    def lossy(*arguments: Any, **options: Any) -> Any:
        for master in engine.optimizer.single_partition_of_fp32_groups:
            master.data.copy_(master.bfloat16())
        return save(*arguments, **options)

    engine.save_checkpoint = lossy


def extra_collective(engine: Any, elements: int = 1) -> None:
    _after(engine, "step", lambda: torch.distributed.all_reduce(torch.zeros(elements, device=engine.device)))


def leak(engine: Any) -> None:
    kept: list[Tensor] = []
    _after(engine, "step", lambda: kept.append(engine.module.get_parameter(_TENSOR).clone()))


def spare_copy(engine: Any) -> None:
    engine.spare = [weight.detach().clone() for weight in engine.module.parameters()]


def hoard(engine: Any, elements: int) -> None:
    engine.hoard = torch.zeros(elements)


def slowdown(engine: Any, seconds: float = 0.05) -> None:
    _after(engine, "step", lambda: time.sleep(seconds))


def slower_by(engine: Any, share: float) -> None:
    """Each step spins for a share of what it took. The loop runs in C, so the count of Python calls hides it."""
    forward, step, began = engine.forward, engine.step, [0.0]

    def clocked(*arguments: Any, **options: Any) -> Any:
        began[0] = time.perf_counter()
        return forward(*arguments, **options)

    def slow() -> None:
        step()
        now = time.perf_counter()
        any(map((now + share * (now - began[0])).__lt__, iter(time.perf_counter, -1.0)))

    engine.forward, engine.step = clocked, slow


def nan(engine: Any) -> None:
    _change_loss(engine, lambda loss: loss * (torch.nan if engine.global_steps == 2 else 1))


def crash(engine: Any) -> None:
    _after(engine, "step", lambda: 1 / (1 - engine.global_rank))


def raises(engine: Any, text: str, rank: int | None = None, step: int = 0) -> None:
    def action() -> None:
        if engine.global_steps == step:
            raise RuntimeError(text)

    _in_backward(engine, action, rank)


def graph_break(engine: Any) -> None:
    _in_backward(engine, torch.compile(lambda: torch._dynamo.graph_break(), backend="eager", fullgraph=True))


def signalled(engine: Any, number: int) -> None:
    _in_backward(engine, lambda: os.kill(os.getpid(), number), rank=1)


def out_of_memory(engine: Any) -> None:
    _in_backward(engine, lambda: torch.empty(2**60))


def wrong_then_out_of_memory(engine: Any) -> None:
    all_scaled(engine, 0.01)
    _in_backward(engine, lambda: torch.empty(2**60 * (engine.global_steps == 3)))


def bare_assertion(engine: Any) -> None:
    def action() -> None:
        assert engine.global_steps < 0

    _in_backward(engine, action, rank=0)


def hang(engine: Any) -> None:
    _in_backward(engine, lambda: time.sleep(3600), rank=1)
