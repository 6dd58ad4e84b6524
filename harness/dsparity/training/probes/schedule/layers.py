"""The ways in which layers reach their weights. Each keeps the hidden shape, so that any of them can follow another."""

from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

#: A batch has as many rows, and a row as many tokens, so that any weight can also be added to the hidden states.
WIDTH = 4

_VECTOR, _MATRIX, _TWO, _THREE = (WIDTH,), (WIDTH, WIDTH), (2 * WIDTH, WIDTH), (3 * WIDTH, WIDTH)
_STACKED = (2, WIDTH, WIDTH)


class Layer(NamedTuple):
    #: Of the hidden states and then the weights.
    apply: Callable[..., Tensor]
    shapes: tuple[tuple[int, ...], ...]


def _layer(apply: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Layer:
    return Layer(apply, shapes)


def _gated(hidden_BSW: Tensor, gate_WW: Tensor, up_WW: Tensor) -> Tensor:
    return F.silu(F.linear(hidden_BSW, gate_WW)) * F.linear(hidden_BSW, up_WW)


def _attention(query_SBW: Tensor, memory_SBW: Tensor, packed: Tensor, out_WW: Tensor) -> Tensor:
    """As `nn.MultiheadAttention` does it, which cuts the packed weight if the memory is not the query."""
    return F.multi_head_attention_forward(
        query_SBW, memory_SBW, memory_SBW, WIDTH, 2, packed, None, None, None, False, 0.0, out_WW, None
    )[0]


def _in_bf16(hidden_BSW: Tensor, *weights: Tensor) -> Tensor:
    return F.linear(hidden_BSW.bfloat16(), *(one.bfloat16() for one in weights)).float()


class _FedBack(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden_BSW: Tensor, weight_WW: Tensor) -> Tensor:
        context.save_for_backward(weight_WW)
        return hidden_BSW.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] @ context.saved_tensors[0], None


_PLAIN = {
    "a Linear": _layer(F.linear, _MATRIX, _VECTOR),
    "a gated MLP": _layer(_gated, _MATRIX, _MATRIX),
    "an RMSNorm": _layer(lambda x, w: w * x * x.square().mean(-1, keepdim=True).add(1e-6).rsqrt(), _VECTOR),
    "a convolution": _layer(lambda x, w, b: F.conv1d(x, w, b, padding=1), (WIDTH, WIDTH, 3), _VECTOR),
    "self-attention": _layer(lambda x, *w: _attention(x, x, *w), _THREE, _MATRIX),
}
#: By kind, what a stack has besides plain layers.
KINDS: dict[str, dict[str, Layer]] = {
    "plain": _PLAIN,
    "viewed": {
        "a table of positions": _layer(lambda x, w: x + w[:WIDTH], _TWO),
        "a class token": _layer(lambda x, w: torch.cat([w.expand(WIDTH, 1, -1), x[:, 1:]], 1), (1, 1, WIDTH)),
        "a permuted weight": _layer(lambda x, w: x @ w.permute(1, 0).unsqueeze(0), _MATRIX),
        "a reshaped weight": _layer(lambda x, w: x @ w.view(WIDTH, WIDTH), (WIDTH * WIDTH,)),
        "indexed experts": _layer(lambda x, w: _gated(x, w[0], w[1]), _STACKED),
        "an einsum": _layer(lambda x, w: torch.einsum("bsw,ewv->bsv", x, w), _STACKED),
        "a detached weight": _layer(lambda x, w: F.linear(x, w) * F.linear(x, w.detach()), _MATRIX),
    },
    "normalized": {
        "a LayerNorm": _layer(lambda x, w, b: F.layer_norm(x, _VECTOR, w, b), _VECTOR, _VECTOR),
        "a GroupNorm": _layer(lambda x, w, b: F.group_norm(x, 2, w, b), _VECTOR, _VECTOR),
        "weight norm": _layer(lambda x, v, g: F.linear(x, torch._weight_norm(v, g)), _MATRIX, (WIDTH, 1)),
        "a standardized weight": _layer(lambda x, w: F.linear(x, F.layer_norm(w, _VECTOR)), _MATRIX),
    },
    "cast": {
        "a Linear in bf16": _layer(_in_bf16, _MATRIX, _VECTOR),
        "a weight used in two dtypes": _layer(lambda x, w: _in_bf16(x, w) + F.linear(x, w), _MATRIX),
        "a weight that is widened": _layer(lambda x, w: (x.double() * w.double()).float(), _VECTOR),
    },
    "shared": {
        "a Linear used twice": _layer(lambda x, w: F.linear(F.linear(x, w).tanh(), w), _MATRIX),
        "a weight that is squared": _layer(lambda x, w: x * (w * w), _VECTOR),
        "weights used in turn": _layer(lambda x, v, w: _gated(_gated(x, v, w).tanh(), w, v), _MATRIX, _MATRIX),
    },
    "unused": {
        "an unused weight": _layer(lambda x, _: x.sin(), _MATRIX),
        "a weight that only backward uses": _layer(_FedBack.apply, _MATRIX),
        "a weight whose shape alone is used": _layer(lambda x, w: x + torch.ones_like(w), _VECTOR),
    },
    "split": {
        "cross-attention": _layer(lambda x, *w: _attention(x, x.cos(), *w), _THREE, _MATRIX),
        "a chunked weight": _layer(lambda x, w: _gated(x, *w.chunk(2)), _TWO),
        "a loop over stacked experts": _layer(lambda x, w: _gated(x, *w), _STACKED),
    },
}


def stacks(kind: str, count: int, seed: int) -> list[dict[str, Layer]]:
    """Each of the kind's layers alone, and then `count` stacks of them among plain ones."""
    own, random = KINDS[kind], Random(seed)
    drawn = ([random.choice(list(own.items())), *random.sample(list(_PLAIN.items()), 2)] for _ in range(count))
    return [*({name: one} for name, one in own.items()), *(dict(random.sample(one, len(one))) for one in drawn)]
