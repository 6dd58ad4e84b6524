"""What every optimizer says of itself."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from dsparity.schemas.training import Optimizer
from dsparity.schemas.trait import Trait

if TYPE_CHECKING:
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class State:
    """One tensor's master weight and moments. A moment that the algorithm lacks, or has not made yet, is zero."""

    weight: Tensor
    first: Tensor
    second: Tensor
    #: For an algorithm that replays: the hyperparameters, weight and gradient of each earlier step.
    history: tuple[tuple[Optimizer, Tensor, Tensor], ...] = ()


class Shadow(abc.ABC):
    """One tensor's optimizer, with state of its own, for an algorithm whose state does not show the gradient."""

    #: What the run did in the last step that its rule forbids.
    objection: str | None = None

    @abc.abstractmethod
    def update(self, spec: Optimizer, weight: Tensor, gradient: Tensor, seen: Tensor) -> Tensor:
        """What a step adds to the weight. `seen` is what the run added, for the choices that the rule leaves to it."""

    def firm(self, update: Tensor) -> Tensor:
        """The part of an update that the last step's gradient decides, and not its rounding."""
        return update


class Algorithm(abc.ABC):
    #: `optimizer.type` in DeepSpeed's config, and what `optimizer.params` needs beyond the arguments.
    config_type: str
    config_params: ClassVar[dict[str, Any]] = {}
    #: The class that DeepSpeed steps with when the state is offloaded. None where it always takes torch's.
    offloaded_class: ClassVar[str | None]
    #: The class that DeepSpeed always steps with, where that is a wrapper around others.
    wrapper_class: ClassVar[str | None] = None
    #: Whether ZeRO accepts it without `zero_allow_untested_optimizer`.
    is_tested: ClassVar[bool] = False
    #: Whether a step is of about the learning rate's size, whatever the gradient's.
    normalises: ClassVar[bool] = True
    #: Whether its state is worked out from all earlier steps, and never read from DeepSpeed.
    replays: ClassVar[bool] = False
    #: How many tensors of state it keeps for each weight, beyond its `moments`.
    unread_state: ClassVar[int] = 0
    traits: ClassVar[tuple[Trait, ...]] = ()

    def __init__(self, spec: Optimizer) -> None:
        self.spec = spec

    @property
    @abc.abstractmethod
    def arguments(self) -> dict[str, Any]:
        """For its constructor."""

    @property
    @abc.abstractmethod
    def moments(self) -> tuple[str, ...]:
        """The keys of its state for a tensor."""

    @property
    def declares_betas(self) -> bool:
        """Whether they are among its `defaults`, which is where `OneCycle` looks for a momentum to cycle."""
        return "betas" in self.arguments

    def scheduled(self, group: Mapping[str, Any]) -> Optimizer:
        """Its hyperparameters once a scheduler has written these into its parameter group."""
        first, second = self.spec.betas
        return self.spec.replace(lr=group["lr"], betas=group.get("betas", (group.get("momentum", first), second)))

    @abc.abstractmethod
    def build(self, parameters: Any, foreach: bool | None = None) -> torch.optim.Optimizer:
        """In plain PyTorch."""

    @abc.abstractmethod
    def applied_gradient(self, before: State, after: State) -> tuple[Tensor, float]:
        """The gradient that a step was really given, and by how much one roundoff in `after` would move it."""

    def shadow(self, rounding: torch.dtype | None, ranks: int) -> Shadow | None:
        """In float64, or as the yardstick where `rounding` is the gradients' dtype. None where they can be read."""
        return None

    def expose_gradients(self, optimizer: torch.optim.Optimizer) -> None:  # noqa: B027
        """In a rank of the judged run, where the optimizer's own state does not show the gradient."""

    def undecided(self, before: State, gradient: Tensor, roundoff: float) -> Tensor:
        """The elements whose step rounding may reverse."""
        return gradient.new_zeros(gradient.shape).bool()

    def step(self, count: int, state: State, gradient: Tensor, dtype: torch.dtype) -> State:
        """The state after the `count`-th step, computed in `dtype`."""
        import torch

        parameter = state.weight.to(dtype, copy=True).requires_grad_()
        parameter.grad = gradient.to(dtype)
        first, second = state.first.to(dtype, copy=True), state.second.to(dtype, copy=True)
        optimizer = self.build([parameter], foreach=False)
        moments = zip(self.moments, (first, second), strict=False)
        optimizer.state[parameter].update(moments, step=torch.tensor(count - 1.0))
        optimizer.step()
        return State(parameter.detach(), first, second)


def from_first_moment(before: State, after: State, beta: float, share: float) -> tuple[Tensor, float]:
    """`applied_gradient`, where a step keeps `beta` of the first moment and adds `share` of the gradient."""
    return (after.first - beta * before.first) / share, after.first.norm().item() / share


def built_by_deepspeed(name: str, about: str, fields: dict[str, Any], **more: Any) -> Trait:
    return Trait(name, about, {"optimizer": {"source": "deepspeed", **fields}}, "optimizer", **more)
