"""Faults of experts, tensor parallelism, Muon and ZenFlow."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def _modules(engine: Any, name: str) -> Iterator[Any]:
    return (module for module in engine.module.modules() if type(module).__name__ == name)


def experts_not_averaged(engine: Any) -> None:
    for parameter in engine.module.parameters():
        if not getattr(parameter, "allreduce", True):
            parameter.register_hook(lambda gradient: gradient * 2)


def experts_swapped(engine: Any) -> None:
    for experts in _modules(engine, "Experts"):
        inner = experts.forward
        experts.forward = lambda inputs, inner=inner: inner(inputs.flip(1)).flip(1)


def balancing_loss_detached(engine: Any) -> None:
    for layer in _modules(engine, "MoE"):
        layer.register_forward_hook(lambda _layer, _inputs, result: (result[0], result[1].detach(), result[2]))


def room_for_one_more(engine: Any) -> None:
    for gate in _modules(engine, "TopKGate"):
        gate.capacity_factor += 1 / 16


def experts_left_out_of_the_norm(engine: Any) -> None:
    engine.optimizer._average_expert_grad_norms = lambda norms: norms.__setitem__(-1, norms[-1] * 0)


def router_prefers_one_expert(engine: Any, size: float) -> None:
    """In its choice alone. The weights that it gives stay right."""
    for router in _modules(engine, "TokenChoiceTopKRouter"):
        router.e_score_correction_bias = torch.eye(router.num_experts)[0] * size


def one_slice_scaled(engine: Any) -> None:
    if engine.global_rank == 1:
        engine.module.get_parameter("model.layers.0.self_attn.k_proj.weight").register_hook(lambda one: one * 1.01)


def slices_gathered_in_reverse(engine: Any) -> None:
    gather = engine._consolidated_16bit_state_dict

    def reversed_halves() -> dict[str, Tensor]:
        return {name: one.roll(len(one) // 2 * ("up_proj" in name), 0) for name, one in (gather() or {}).items()}

    engine._consolidated_16bit_state_dict = reversed_halves


def _change_muon(change: Any) -> None:
    module: Any = sys.modules["deepspeed.runtime.zero.muon.original_muon"]
    sound = module.muon_update
    module.muon_update = lambda gradient, momentum, *beta, **more: change(
        lambda *pair, **extra: sound(*pair, *beta, **more | extra), gradient, momentum
    )


def halves_orthogonalised(_engine: Any) -> None:
    def by_halves(sound: Any, gradient: Tensor, momentum: Tensor) -> Tensor:
        return torch.cat([sound(*pair) for pair in zip(gradient.chunk(2), momentum.chunk(2), strict=True)])

    _change_muon(by_halves)


def no_nesterov(_engine: Any) -> None:
    _change_muon(lambda sound, gradient, momentum: sound(gradient, momentum, nesterov=False))


def important_columns_not_decayed(engine: Any) -> None:
    for group in engine.optimizer.selective_optimizer.param_groups:
        group["weight_decay"] = 0.0
