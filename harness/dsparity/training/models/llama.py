"""A `transformers` Llama, or a relative of it."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, LlamaForCausalLM  # noqa: F401  the warm parent imports it

from dsparity.parity.replay import Batch
from dsparity.schemas.models import IGNORED, Llama
from dsparity.training.models.seeding import exact_in_16_bits


class LanguageModel(nn.Module):
    def __init__(self, spec: Llama) -> None:
        super().__init__()
        self.llama = AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings(spec)))
        # Some versions of DeepSpeed cast buffers with the weights. The rotary frequencies must survive either way.
        for buffer in self.buffers():
            buffer.copy_(exact_in_16_bits(buffer))

    def forward(self, **inputs: Tensor) -> tuple[Tensor, Tensor]:
        output = self.llama(**inputs)
        return output.loss, output.logits


def settings(spec: Llama) -> dict[str, Any]:
    """Its `transformers` config."""
    return {
        "model_type": spec.relative or "llama",
        "vocab_size": spec.vocabulary,
        "hidden_size": spec.hidden,
        "intermediate_size": spec.intermediate,
        "num_hidden_layers": spec.layers,
        "num_attention_heads": spec.heads,
        "num_key_value_heads": spec.kv_heads,
        "max_position_embeddings": spec.length,
        "tie_word_embeddings": spec.tied,
        "use_cache": False,
        "attn_implementation": "sdpa",
    } | _of_relative(spec)


def _of_relative(spec: Llama) -> dict[str, Any]:
    """What a relative needs beyond a Llama's."""
    head = {"head_dim": spec.hidden // spec.heads}
    routing: dict[str, Any] = {
        "num_experts_per_tok": spec.top,
        "output_router_logits": "balancing-loss" in spec.options,
    }
    routing |= {"router_aux_loss_coef": 1.0}
    more: dict[str | None, dict[str, Any]] = {
        "qwen3": head,
        "phi3": {"pad_token_id": None, "eos_token_id": None},
        "mixtral": routing | {"num_local_experts": spec.experts},
        "qwen3_moe": head | routing | {"num_experts": spec.experts, "moe_intermediate_size": spec.intermediate},
    }
    return more.get(spec.relative, {})


def batch(spec: Llama, random: torch.Generator) -> Batch:
    tokens = torch.randint(spec.vocabulary, (spec.batch, spec.length), generator=random)
    labels = tokens.clone()
    labels[:, : int(spec.masked * spec.length)] = IGNORED
    return {"input_ids": tokens, "labels": labels}


def positions(batch: Batch) -> torch.Tensor:
    rows, length = batch["input_ids"].shape
    return torch.arange(length, device=batch["input_ids"].device).repeat(rows, 1)
