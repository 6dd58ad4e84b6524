"""The `Blocks` model in plain PyTorch. A feature may swap in DeepSpeed's own ways to run a block."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dsparity.parity.replay import Batch
from dsparity.schemas.models import EXPERT_WIDTH, MIXED_AFTER, Blocks
from dsparity.training.models.layers import unusual_layers
from dsparity.training.models.mixture import Mixture, Routing
from dsparity.training.models.oddities import Oddities

_OVERFLOW_STEP = 2
#: In this step every token is the same, so most experts get none.
_IDLE_STEP = 3
#: As far into a sequence as rounding its frequencies to 16 bits moves an angle well beyond any other rounding.
_LATE_POSITION = 512


class Block(nn.Module):
    def __init__(self, spec: Blocks) -> None:
        super().__init__()
        _, width, inner = spec.sizes
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)
        self._weight = spec.depth**-0.5
        self._nests = "nested-output" in spec.options
        self._drops = "dropout" in spec.options
        self.gain: Tensor | None
        self.order: Tensor | None
        buffers = "buffers" in spec.options
        self.register_buffer("gain", 1 + torch.arange(inner) % 4 / 4 if buffers else None)
        self.register_buffer("order", torch.arange(inner).flip(0) if buffers else None)
        #: Calls `branch(block, hidden)`.
        self.runner: Callable[[Callable[[Block, Tensor], Tensor], Block, Tensor], Tensor] = _call

    def branch(self, hidden_BSW: Tensor) -> Tensor:
        inner_BSI = F.gelu(self.up(hidden_BSW))
        if self.gain is not None:
            inner_BSI = (inner_BSI * self.gain.to(inner_BSI.dtype))[..., self.order]
        if self._drops:
            inner_BSI = inner_BSI * torch.randint(2, inner_BSI.shape).to(inner_BSI)
        return self.down(inner_BSI)

    def forward(self, hidden_BSW: Tensor) -> Any:
        hidden_BSW = hidden_BSW + self._weight * self.runner(Block.branch, self, hidden_BSW)
        return {"states": [hidden_BSW, None], "label": "block"} if self._nests else hidden_BSW


class Network(nn.Module):
    def __init__(self, spec: Blocks) -> None:
        super().__init__()
        vocabulary, width, _ = spec.sizes
        self._options = options = spec.options
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(spec) for _ in range(spec.depth))
        self.mixtures: Iterable[nn.Module] = nn.ModuleList(_mixture(spec) for _ in MIXED_AFTER) if spec.experts else ()
        self.oddities = Oddities(spec) if spec.oddities else None
        self.layers = unusual_layers(spec) if spec.unusual_layers else None
        if "shared-matrix" in options:
            self.blocks[4].up.weight = self.blocks[2].up.weight  # type: ignore[union-attr]
        if "unused" in options:
            self.spare = Block(spec)
        if "outside-loss" in options:
            self.critic = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.head = nn.Linear(width, vocabulary, bias=False)
        if "running-statistics" in options:
            self.statistics = nn.BatchNorm1d(width, affine=False)
        if "rotary-buffer" in options:
            self.register_buffer("frequencies", 100 ** -(torch.arange(width) / width))
        if "scalar" in options:
            self.temperature = nn.Parameter(torch.zeros(()))
        if "tied" in options:
            self.head.weight = self.embedding.weight
        if "frozen" in options:  # one whole layer, and half of another
            for name in ("1.up.weight", "1.up.bias", "3.down.weight"):
                self.blocks.get_parameter(name).requires_grad_(False)
        self.embedding.requires_grad_("frozen-embedding" not in options)
        if "mostly-frozen" in options:  # as under LoRA, only some matrices learn
            for name, parameter in self.named_parameters():
                parameter.requires_grad_(name in ("blocks.0.up.weight", "blocks.2.up.weight", "blocks.5.down.weight"))
        #: Calls `block(hidden)`.
        self.runner: Callable[[nn.Module, Tensor], Any] = _call
        if "checkpointing" in options or "reentrant-checkpointing" in options:
            self.runner = functools.partial(checkpoint, use_reentrant="reentrant-checkpointing" in options)

    def forward(
        self,
        tokens: Tensor,
        labels: Tensor,
        states: Tensor | None = None,
        skip: Tensor | None = None,
        overflow: Tensor | None = None,
        reorder: Tensor | None = None,
        freeze: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        if "dropout" in self._options:  # so that every process drops the same
            torch.default_generator.manual_seed(int(tokens.sum()))
        if "frozen-for-a-step" in self._options:
            self.blocks[4].requires_grad_(freeze is None)
        hidden_BSW = widen(self.embedding(tokens))
        if "rotary-buffer" in self._options:
            positions_S = _LATE_POSITION + torch.arange(tokens.shape[1], device=tokens.device)
            hidden_BSW = hidden_BSW * positions_S.float().outer(self.get_buffer("frequencies").float()).cos().to(
                hidden_BSW
            )
        if overflow is not None and hidden_BSW.requires_grad:  # in one tensor, so in one rank's partition
            hidden_BSW.register_hook(
                lambda gradient: gradient + (math.nan if "nan-gradient" in self._options else math.inf)
            )
        route = [block for index, block in enumerate(self.blocks) if skip is None or index != 2]
        if "reordered" in self._options and reorder is not None:
            route.reverse()
        mixtures = {self.blocks[index]: one for index, one in zip(MIXED_AFTER, self.mixtures, strict=False)}
        imbalance: Any = 0
        for block in [*route, self.blocks[0]] if "reused" in self._options else route:
            output = self.runner(block, hidden_BSW)
            hidden_BSW = output["states"][0] if isinstance(output, dict) else output
            if mixtures and block in mixtures:
                mixed_BSW, balancing_loss, _ = mixtures[block](hidden_BSW)
                hidden_BSW, imbalance = hidden_BSW + mixed_BSW, imbalance + balancing_loss
        if self.oddities is not None:
            hidden_BSW = self.oddities(hidden_BSW)
        if self.layers is not None:
            hidden_BSW = self.layers(hidden_BSW)
        if "running-statistics" in self._options:  # to one side, since it would leave the last bias no gradient
            self.statistics(hidden_BSW.detach().flatten(0, 1))
        logits_BSV = self.head(hidden_BSW)
        if "scalar" in self._options:
            logits_BSV = logits_BSV * (1 + self.temperature)
        loss = cross_entropy(logits_BSV, labels) + (0 if states is None else self.penalty(states))
        if mixtures:
            loss = loss + imbalance / 4
        return loss, logits_BSV if "live-logits" in self._options else logits_BSV.detach()

    def penalty(self, states: Tensor) -> Tensor:
        """The term that a loop may compute outside the engine's forward."""
        return self.critic(states).float().square().mean()


def _mixture(spec: Blocks) -> Mixture:
    width = spec.sizes[1]

    def expert() -> nn.Module:
        return nn.Sequential(nn.Linear(width, EXPERT_WIDTH), nn.GELU(), nn.Linear(EXPERT_WIDTH, width))

    routing = Routing(k=spec.top, drop_tokens="dropped-tokens" in spec.options, capacity_factor=0.75)
    shared = (expert(), nn.Linear(width, 2)) if "shared-expert" in spec.options else None
    experts = [expert() for _ in range(spec.experts)]
    return Mixture(nn.Linear(width, spec.experts, bias=False), experts, routing, shared)


def widen(embedded: Tensor) -> Tensor:
    """Brings the embeddings to about unit size."""
    return embedded * 4


def cross_entropy(logits_BSV: Tensor, labels_BS: Tensor) -> Tensor:
    return F.cross_entropy(logits_BSV.float().flatten(0, 1), labels_BS.flatten())


def batch(spec: Blocks, random: torch.Generator) -> Batch:
    vocabulary, width, _ = spec.sizes
    tokens, labels = torch.randint(vocabulary, (2, spec.batch, spec.length), generator=random)
    if "outside-loss" not in spec.options:
        return {"tokens": tokens, "labels": labels}
    states = torch.randint(-16, 17, (spec.batch, width), generator=random) / 8
    return {"tokens": tokens, "labels": labels, "states": states}


def mark(spec: Blocks, micro_batches: list[Batch], step: int, replica: int) -> None:
    """Flag the micro-batches in which the model skips a block or overflows, or give them other tokens."""
    if "sometimes-unused" in spec.options:
        for one in {2: micro_batches, 3: micro_batches[-1:], spec.last_irregular_step: micro_batches[:1]}.get(step, []):
            one["skip"] = torch.tensor(True)
    if "unused-on-one-rank" in spec.options and (step, replica) in ((2, 0), (3, 1)):
        micro_batches[-1]["skip"] = torch.tensor(True)
    if "reordered" in spec.options:
        for one in {2: micro_batches[-1:], spec.last_irregular_step: micro_batches}.get(step, []):
            one["reorder"] = torch.tensor(True)
    if "frozen-for-a-step" in spec.options:
        for one in micro_batches if step == 3 else []:
            one["freeze"] = torch.tensor(True)
    if "ragged" in spec.options and step <= spec.last_irregular_step:
        for place, one in enumerate(micro_batches):
            rows, length = 1 + (step + replica + place) % spec.batch, 2 + (3 * step + replica) % (spec.length - 1)
            one |= {name: one[name][:rows, :length] for name in ("tokens", "labels")}
    for one in micro_batches if "idle-experts" in spec.options and step == _IDLE_STEP else ():
        one["tokens"].fill_(1)
    again = "second-overflow" in spec.options and step == _OVERFLOW_STEP + 2
    if "overflow" in spec.options and replica == 0 and (step == _OVERFLOW_STEP or again):
        micro_batches[0]["overflow"] = torch.tensor(True)


def leaves_unused(spec: Blocks) -> bool:
    leaving = {"unused", "sometimes-unused", "unused-on-one-rank", "unused-output", "frozen-for-a-step"}
    return not leaving.isdisjoint(spec.options)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
