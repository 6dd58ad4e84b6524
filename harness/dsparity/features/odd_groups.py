"""Awkward ways to hand parameters and rates to an optimizer. None of them may change the training."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsparity.features.feature import Feature
from dsparity.schemas.training import Optimizer
from dsparity.schemas.trait import AWKWARD, Trait, loop_option

if TYPE_CHECKING:
    from dsparity.parity.replay import Batch


def _trait(name: str, about: str, *tried_with: str, **more: Any) -> tuple[Trait]:
    return (loop_option(name, about, excluded=AWKWARD, tried_with=tried_with or ("stage2", "stage3"), **more),)


def _groups(arguments: dict[str, Any]) -> list[dict[str, Any]]:
    if not isinstance((given := arguments["model_parameters"])[0], dict):
        arguments["model_parameters"] = [{"params": given}]
    return arguments["model_parameters"]


class EmptyGroup(Feature):
    option = "empty-group"
    traits = _trait(option, "a parameter group with nothing in it", "stage2")

    def initialize(self, arguments: dict[str, Any]) -> None:
        _groups(arguments).append({"params": []})


class FrozenInGroups(Feature):
    option = "frozen-in-groups"
    traits = _trait(
        option, "frozen parameters given to the optimizer", "stage2 frozen", "stage3 frozen", needs="frozen"
    )

    def initialize(self, arguments: dict[str, Any]) -> None:
        first, *others = (one for one in self.rank.parameters.values() if not one.requires_grad)
        _groups(arguments)[0]["params"].insert(0, first)
        _groups(arguments).append({"params": others})


class ReversedGroups(Feature):
    option = "reversed-groups"
    traits = _trait(option, "parameters given last to first", "stage2")

    def initialize(self, arguments: dict[str, Any]) -> None:
        for group in _groups(arguments):
            group["params"].reverse()


class TensorRate(Feature):
    option = "tensor-rate"
    traits = _trait(option, "a learning rate that is a tensor", "stage2 warmup", "stage3", axis="optimizer")

    def initialize(self, arguments: dict[str, Any]) -> None:
        import torch

        for group in _groups(arguments):
            group["lr"] = torch.tensor(group.get("lr", self.training.optimizer.lr), dtype=torch.float64)


class RatesByHand(Feature):
    option = "rates-by-hand"
    traits = _trait(option, "a learning rate that the loop sets", "stage2", "stage3 sub-groups", axis="schedule")

    def before_step(self, batch: Batch) -> None:
        done = self.rank.engine.global_steps - self.rank.engine.skipped_steps
        for group in self.rank.engine.optimizer.param_groups:
            group["lr"] = group.setdefault("first_lr", group["lr"]) / (1 + done)

    def step_optimizer(self, spec: Optimizer, done: int, name: str = "") -> Optimizer:
        return spec.replace(lr=spec.lr / (1 + done))
