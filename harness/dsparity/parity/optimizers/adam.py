"""AdamW, and Adam with the weight decay in the gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from dsparity.parity.optimizers.algorithm import Algorithm, State, built_by_deepspeed, from_first_moment
from dsparity.schemas.trait import Trait

if TYPE_CHECKING:
    import torch
    from torch import Tensor


class AdamW(Algorithm):
    config_type = "AdamW"
    offloaded_class = "DeepSpeedCPUAdam"
    is_tested = True
    traits: ClassVar[tuple[Trait, ...]] = (
        built_by_deepspeed("deepspeed-adam", "DeepSpeed's AdamW", {}),
        Trait(
            "torch-adam",
            "torch's AdamW, built from the config",
            {"optimizer": {"source": "deepspeed"}, "settings": {"optimizer.params.torch_adam": True}},
            "optimizer",
            "no-offload",
        ),
    )

    @property
    def arguments(self) -> dict[str, Any]:
        spec = self.spec
        return {"lr": spec.lr, "betas": spec.betas, "eps": spec.eps, "weight_decay": spec.weight_decay}

    @property
    def moments(self) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    def build(self, parameters: Any, foreach: bool | None = None) -> torch.optim.Optimizer:
        import torch

        return getattr(torch.optim, self.config_type)(parameters, **self.arguments, foreach=foreach)

    def applied_gradient(self, before: State, after: State) -> tuple[Tensor, float]:
        return from_first_moment(before, after, self.spec.betas[0], 1 - self.spec.betas[0])


class Adam(AdamW):
    config_type = "Adam"
    config_params: ClassVar[dict[str, Any]] = {"adam_w_mode": False}
    traits = (built_by_deepspeed("adam-l2", "DeepSpeed's Adam, with weight decay in the gradient", {"rule": "adam"}),)

    def applied_gradient(self, before: State, after: State) -> tuple[Tensor, float]:
        found, gain = super().applied_gradient(before, after)
        return found - self.spec.weight_decay * before.weight, gain
