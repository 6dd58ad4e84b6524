"""A mixture of experts in plain PyTorch, after GShard and the Switch Transformer.

It stands for `deepspeed.moe.layer.MoE` with all experts on one rank, and so has that layer's parameter names.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dsparity.schemas.errors import UsageError

_LAYER = "deepspeed.moe.layer.MoE"


@dataclass(frozen=True)
class Routing:
    """By the names of that layer's arguments. Nothing in it is random."""

    k: int = 1
    drop_tokens: bool = False
    capacity_factor: float = 1.0
    min_capacity: int = 0


class Mixture(nn.Module):
    #: How many a user's layer asked to be divided among.
    ranks = 1

    def __init__(
        self,
        router: nn.Linear,
        experts: Sequence[nn.Module],
        routing: Routing,
        shared: tuple[nn.Module, nn.Linear] | None = None,
    ) -> None:
        """`shared` is an expert that every token goes to, and the layer that weighs it against the others."""
        super().__init__()
        self.routing, self.has_shared = routing, shared is not None
        held = nn.ModuleDict({"deepspeed_experts": nn.ModuleList(experts)})
        self.deepspeed_moe = nn.ModuleDict({"gate": nn.ModuleDict({"wg": router}), "experts": held})
        if shared:
            self.mlp, self.coefficient = shared

    @property
    def router(self) -> nn.Module:
        return self.get_submodule("deepspeed_moe.gate.wg")

    @property
    def experts(self) -> list[nn.Module]:
        return list(self.get_submodule("deepspeed_moe.experts.deepspeed_experts").children())

    def forward(self, hidden_states: Tensor, used_token: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The output, the balancing loss, and how many tokens chose each expert."""
        tokens_TW = hidden_states.reshape(-1, hidden_states.shape[-1])
        logits_TE = F.linear(tokens_TW.float(), self.router.get_parameter("weight").float())
        shares_TE = logits_TE.softmax(1)
        wanted_TE, kept_TE, counted_TE = self._choose(logits_TE, shares_TE, used_token)
        weights_TE = shares_TE * kept_TE
        if self.routing.k > 1:
            weights_TE = weights_TE / weights_TE.sum(1, keepdim=True).clamp(min=torch.finfo(shares_TE.dtype).eps)
        mixed_TW = torch.zeros_like(tokens_TW, dtype=weights_TE.dtype)
        for index, expert in enumerate(self.experts):
            rows = kept_TE[:, index].nonzero()[:, 0]
            answer = _first(expert(tokens_TW[rows][None, None]))[0, 0]
            mixed_TW = mixed_TW.index_add(0, rows, (answer * weights_TE[rows, index, None]).to(mixed_TW.dtype))
        output = mixed_TW.to(answer.dtype).view_as(hidden_states)
        if self.has_shared:
            blend = self.coefficient(hidden_states).softmax(-1)
            output = output * blend[..., :1] + _first(self.mlp(hidden_states)) * blend[..., 1:]
        balance = len(self.experts) * (shares_TE.mean(0) * counted_TE.float().mean(0)).sum()
        return output, balance, wanted_TE.sum(0)

    def _choose(self, logits_TE: Tensor, shares_TE: Tensor, used_T: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """By token and expert: what was chosen, what found room, and what counts towards the balancing loss."""
        routing, (tokens, experts) = self.routing, shares_TE.shape
        room = max(math.ceil(tokens / experts * routing.capacity_factor * routing.k), routing.min_capacity)
        room = room if routing.drop_tokens else routing.k * tokens

        def marked(places: Tensor, dim: int) -> Tensor:
            return torch.zeros_like(shares_TE, dtype=torch.long).scatter(dim, places, 1)

        def best(scores_TE: Tensor) -> Tensor:
            return marked(scores_TE.topk(min(room, tokens), 0).indices, 0)

        if routing.k > 2:  # a full expert keeps the tokens that want it most
            wanted_TE = marked(shares_TE.topk(routing.k, 1).indices, 1)
            return wanted_TE, wanted_TE * best(shares_TE.detach() * wanted_TE), wanted_TE.float() / routing.k
        first_TE = marked(shares_TE.argmax(1, keepdim=True), 1)
        if routing.k == 1:  # it may keep any
            first_TE = first_TE if used_T is None else first_TE * used_T.reshape(-1, 1)
            return first_TE, first_TE * best(first_TE), first_TE
        # First choices come before second ones, and earlier tokens before later ones.
        second_TE = marked(logits_TE.masked_fill(first_TE.bool(), -math.inf).argmax(1, keepdim=True), 1)
        queue = torch.cat([first_TE, second_TE])
        return first_TE + second_TE, (queue * (queue.cumsum(0) <= room)).view(2, tokens, experts).sum(0), first_TE


def _first(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    return result[0] if isinstance(result, tuple) else result


def make_plain(model: nn.Module) -> None:
    """Put a `Mixture` in the place of each of DeepSpeed's layers, with its weights and arguments."""
    for name, module in list(model.named_modules()):
        kinds = [f"{kind.__module__}.{kind.__name__}" for kind in type(module).__mro__]
        if _LAYER in kinds[1:] and "forward" in vars(type(module)):
            raise UsageError(f"{name} changes the forward pass of DeepSpeed's MoE, so there can be no reference for it")
        if _LAYER in kinds:
            model.set_submodule(name, _plain(module))


def _plain(layer: Any) -> Mixture:
    gate, local = layer.deepspeed_moe.gate, layer.deepspeed_moe.experts.deepspeed_experts
    experts = [copy.deepcopy(local[index % len(local)]) for index in range(layer.num_experts)]
    for index, expert in enumerate(experts):  # they start as copies of one, which would hide a token sent astray
        for parameter in expert.parameters():
            parameter.detach().mul_(1 + index / len(experts) / 2)
    routing = Routing(**{field.name: getattr(gate, field.name) for field in fields(Routing)})
    mixture = Mixture(gate.wg, experts, routing, (layer.mlp, layer.coefficient) if layer.use_residual else None)
    mixture.ranks = layer.ep_size
    return mixture
