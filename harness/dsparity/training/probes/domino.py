"""Domino: tensor parallelism that halves each batch, to reduce one half's activations while it computes the other's."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from dsparity.parity.dtypes import FP32_ROUNDOFF
from dsparity.parity.rule import Checker, Triple
from dsparity.schemas.errors import Unsuited
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.models import seeding
from dsparity.training.probes.probe import ProbeWork
from dsparity.versions import marks

_LAYERS, _HIDDEN, _INNER, _HEADS, _LENGTH, _BATCH = 2, 32, 64, 4, 8, 4
_INPUT = "input"


class Domino(ProbeWork):
    """A transformer without biases, forward and backward. `within_layers` is `domino_intra_layer_overlap`."""

    def __init__(self, context: Context, within_layers: bool) -> None:
        marks.require_name(context.tree, "runtime/domino/transformer.py", "DominoTransformer")
        marks.require_name(context.tree, "runtime/domino/transformer.py", "domino_intra_layer_overlap")
        from deepspeed.runtime.domino.transformer import DominoTransformer, ModelType

        self._group = group = context.group
        if _HEADS % group.size:
            raise Unsuited(f"needs a number of ranks that divides {_HEADS}")
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
        mpu = SimpleNamespace(
            get_tensor_model_parallel_group=lambda: dist.group.WORLD,
            get_tensor_model_parallel_world_size=lambda: group.size,
        )
        self._model = DominoTransformer(_config(within_layers), mpu, None, ModelType.encoder_or_decoder)
        self._model.to(group.device)
        self._whole = {_INPUT: seeding.seeded_weight(_INPUT, torch.Size((_LENGTH, _BATCH, _HIDDEN)), context.seed) * 4}
        for name, parameter in self._model.named_parameters():
            shape = list(parameter.shape)
            if (dim := _divided_along(name)) is not None:
                shape[dim] *= group.size
            self._whole[name] = seeding.seeded_weight(name, torch.Size(shape), context.seed)
            parameter.detach().copy_(self._own(name, self._whole[name]))
        self._pull = seeding.seeded_weight("pull", self._whole[_INPUT].shape, context.seed)

    def next_step(self) -> Callable[[], dict[str, Tensor | None]]:
        self._model.zero_grad()
        hidden = self._whole[_INPUT].to(self._group.device, copy=True).requires_grad_()

        def step() -> dict[str, Tensor | None]:
            output = self._model(hidden, None)
            output.backward(self._pull.to(output))
            return {"": output, _INPUT: hidden.grad} | {name: one.grad for name, one in self._model.named_parameters()}

        return step

    def check(self, checker: Checker) -> list[Claim]:
        found, exact, rounded = self.next_step()(), self._plain(torch.float64), self._plain(torch.float32)
        triples = {name: Triple(one, exact[name], rounded[name]) for name, one in found.items()}
        checker.compare("output", {f"rank {self._group.rank}": triples.pop("")}, FP32_ROUNDOFF)
        checker.compare("gradient", triples, FP32_ROUNDOFF)
        return []

    def _plain(self, dtype: torch.dtype) -> dict[str, Tensor]:
        whole = {
            name: one.to(self._group.device, dtype, copy=True).requires_grad_() for name, one in self._whole.items()
        }
        output = _transformer(whole)
        gradients = torch.autograd.grad(output, list(whole.values()), self._pull.to(output))
        return {"": output} | {name: self._own(name, one) for name, one in zip(whole, gradients, strict=True)}

    def _own(self, name: str, whole: Tensor) -> Tensor:
        dim = _divided_along(name)
        return whole if dim is None else whole.chunk(self._group.size, dim)[self._group.rank]


def _transformer(weights: Mapping[str, Tensor]) -> Tensor:
    def normed(name: str, hidden: Tensor) -> Tensor:
        return F.layer_norm(hidden, (_HIDDEN,), weights[f"{name}.weight"], weights[f"{name}.bias"])

    hidden_SBH = weights[_INPUT]
    for layer in (f"layers.{index}" for index in range(_LAYERS)):
        fused = (
            normed(f"{layer}.input_layernorm", hidden_SBH) @ weights[f"{layer}.self_attention.query_key_value.weight"].T
        )
        query, key, value = fused.unflatten(-1, (_HEADS, 3, -1)).permute(3, 1, 2, 0, 4)
        attended_SBH = F.scaled_dot_product_attention(query, key, value, is_causal=True).permute(2, 0, 1, 3).flatten(2)
        hidden_SBH = hidden_SBH + attended_SBH @ weights[f"{layer}.self_attention.dense.weight"].T
        inner_SBI = normed(f"{layer}.post_attention_layernorm", hidden_SBH) @ weights[f"{layer}.linear_fc1.weight"].T
        hidden_SBH = hidden_SBH + F.gelu(inner_SBI) @ weights[f"{layer}.linear_fc2.weight"].T
    return normed("final_layernorm", hidden_SBH)


def _divided_along(name: str) -> int | None:
    layer = name.rpartition(".")[0].rpartition(".")[2]
    return {"query_key_value": 0, "linear_fc1": 0, "dense": 1, "linear_fc2": 1}.get(layer)


def _config(within_layers: bool) -> SimpleNamespace:
    """Megatron's."""
    return SimpleNamespace(
        **{"num_layers": _LAYERS, "hidden_size": _HIDDEN, "ffn_hidden_size": _INNER, "layernorm_epsilon": 1e-5},
        **{"num_attention_heads": _HEADS, "kv_channels": _HIDDEN // _HEADS, "params_dtype": torch.float32},
        **dict.fromkeys(("attention_dropout", "hidden_dropout"), 0.0),
        **dict.fromkeys(("init_method", "output_layer_init_method"), torch.nn.init.zeros_),
        **dict.fromkeys(("add_bias_linear", "gated_linear_unit", "apply_residual_connection_post_layernorm"), False),
        perform_initialization=False,
        domino_intra_layer_overlap=within_layers,
    )
