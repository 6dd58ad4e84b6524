"""The models. Each takes a batch as keywords and returns its loss and its logits."""

import hashlib

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM

from dsparity.records.models import Blocks, Llama, Mlp
from dsparity.records.training import Model
from dsparity.records.user_models import UserModel
from dsparity.workloads import blocks, user_models


class Classifier(nn.Module):
    def __init__(self, spec: Mlp) -> None:
        super().__init__()
        widths = [spec.inputs] + [spec.width] * spec.depth
        self.layers = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.head = nn.Linear(spec.width, spec.classes)

    def forward(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            features = F.gelu(layer(features))
        logits = self.head(features)
        return F.cross_entropy(logits.float(), labels), logits


class LanguageModel(nn.Module):
    def __init__(self, spec: Llama) -> None:
        super().__init__()
        config = LlamaConfig(
            vocab_size=spec.vocabulary,
            hidden_size=spec.hidden,
            intermediate_size=spec.intermediate,
            num_hidden_layers=spec.layers,
            num_attention_heads=spec.heads,
            num_key_value_heads=spec.kv_heads,
            max_position_embeddings=spec.length,
            tie_word_embeddings=False,
            use_cache=False,
            attn_implementation="sdpa",
        )
        self._detached = spec.detached
        self.llama = LlamaForCausalLM(config)
        # Some versions of DeepSpeed cast buffers with the weights. The rotary frequencies must survive either way.
        for buffer in self.buffers():
            buffer.copy_(exact_in_16_bits(buffer))

    def forward(self, **inputs: Tensor) -> tuple[Tensor, Tensor]:
        output = self.llama(**inputs)
        return output.loss, output.logits.detach() if self._detached else output.logits


def architecture(spec: Mlp | Llama | Blocks) -> nn.Module:
    """The model, with whatever weights its constructor gives it."""
    if isinstance(spec, Blocks):
        return blocks.Network(spec)
    return Classifier(spec) if isinstance(spec, Mlp) else LanguageModel(spec)


def seeded(spec: Model, seed: int) -> nn.Module:
    if isinstance(spec, UserModel):
        return user_models.seeded(spec, seed)
    model = architecture(spec)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(seeded_weight(name, parameter.shape, seed))
    return model


def seeded_weight(name: str, shape: torch.Size, seed: int) -> Tensor:
    """Depends on the name and the seed alone, so every process and every way of building the model agrees.

    Signals keep their size from layer to layer, so no gradient vanishes. Norm weights stay under 0.5, where a
    bf16 master weight is fine enough to show an update.
    """
    noise = torch.randn(shape, generator=generator(seed, name))
    if len(shape) > 1:
        return exact_in_16_bits(noise * (1.5 / shape[-1]) ** 0.5)
    return exact_in_16_bits(0.4 + 0.02 * noise if "norm" in name else 0.1 * noise)


def exact_in_16_bits(tensor: Tensor) -> Tensor:
    """Rounded so that bf16 and fp16 both hold it exactly, and every recipe starts from the same numbers."""
    return tensor.bfloat16().half().to(tensor.dtype)


def generator(*key: object) -> torch.Generator:
    return torch.Generator().manual_seed(int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7]))
