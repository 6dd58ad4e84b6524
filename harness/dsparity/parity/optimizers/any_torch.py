"""Any other class of `torch.optim`. It is its own reference, in float64, fed the gradients that DeepSpeed applied."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dsparity.parity.optimizers.algorithm import Algorithm, State, built_by_deepspeed
from dsparity.schemas.training import Optimizer
from dsparity.schemas.trait import AWKWARD, Trait

if TYPE_CHECKING:
    import torch
    from torch import Tensor

#: Where the optimizer's state holds the last gradient, so that it is read like a moment.
_GRADIENT = "applied_gradient"
#: What a scheduler may move beside the rate.
_SCHEDULED = {"betas", "momentum"}


class AnyTorch(Algorithm):
    offloaded_class = None
    replays = True
    traits = (
        *(
            built_by_deepspeed(
                name.lower(),
                f"torch's {name}",
                {"rule": "torch", "name": name, "params": params},
                excluded="it is one of many",
                tried_with=contexts,
            )
            for name, params, contexts in (
                (
                    "RMSprop",
                    {"momentum": 0.5, "centered": True},
                    ("stage0", "stage2 resume", "stage3 bf16", "stage1 groups"),
                ),
                (
                    "NAdam",
                    {"weight_decay": 0.1},
                    ("stage1 fp16 overflow", "stage2 cpu-optimizer clipping", "stage3 groups", "stage2 one-cycle"),
                ),
                (
                    "Adagrad",
                    {"weight_decay": 0.1, "eps": 1e-3},
                    ("stage2 warmup", "stage3 resume", "stage2 cpu-optimizer"),
                ),
            )
        ),
        Trait(
            "amsgrad",
            "torch's AdamW with amsgrad",
            {"optimizer": {"rule": "torch", "name": "AdamW", "params": {"amsgrad": True, "betas": [0.5, 0.5]}}},
            "optimizer",
            excluded=AWKWARD,
            tried_with=("stage2 resume", "stage2 universal", "stage3 universal"),
        ),
    )

    def __init__(self, spec: Optimizer) -> None:
        super().__init__(spec)
        self.config_type = spec.name

    @property
    def arguments(self) -> dict[str, Any]:
        return self.spec.params | {"lr": self.spec.lr}

    @property
    def moments(self) -> tuple[str, ...]:
        return (_GRADIENT,)

    @property
    def declares_betas(self) -> bool:
        return "adam" in self.spec.name.lower()

    def scheduled(self, group: Mapping[str, Any]) -> Optimizer:
        moved = {key: list(one) if key == "betas" else one for key, one in group.items() if key in _SCHEDULED}
        return self.spec.replace(lr=group["lr"], params=self.spec.params | moved)

    def build(self, parameters: Any, foreach: bool | None = None) -> torch.optim.Optimizer:
        import torch

        return getattr(torch.optim, self.spec.name)(parameters, **self.arguments)

    def expose_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        given: dict[Tensor, Tensor] = {}

        def before(*_: object) -> None:
            stepped = (one for group in optimizer.param_groups for one in group["params"])
            given.update({one: one.grad.clone() for one in stepped if one.grad is not None})

        def after(*_: object) -> None:
            """Not sooner, since an optimizer takes a state that is not empty for one that it has made."""
            while given:
                parameter, gradient = given.popitem()
                optimizer.state[parameter].setdefault(_GRADIENT, gradient).copy_(gradient)

        optimizer.register_step_pre_hook(before)
        optimizer.register_step_post_hook(after)

    def applied_gradient(self, before: State, after: State) -> tuple[Tensor, float]:
        return after.first, after.first.norm().item()

    def step(self, count: int, state: State, gradient: Tensor, dtype: torch.dtype) -> State:
        parameter = state.weight.to(dtype, copy=True).requires_grad_()
        optimizer = self.build([{"params": [parameter], **({} if self.spec.weight_decay else {"weight_decay": 0.0})}])
        for spec, weight, given in (*state.history, (self.spec, state.weight, gradient)):
            parameter.data.copy_(weight)
            parameter.grad = given.to(parameter, copy=True)
            optimizer.param_groups[0].update({key: spec.params[key] for key in _SCHEDULED & spec.params.keys()})
            optimizer.param_groups[0]["lr"] = spec.lr
            optimizer.step()
        return State(parameter.detach(), gradient, state.second)
