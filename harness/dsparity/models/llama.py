"""A `transformers` Llama."""

import torch
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM

from dsparity.models.seeding import exact_in_16_bits
from dsparity.parity.replay import Batch
from dsparity.schemas.models import IGNORED, Llama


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


def batch(spec: Llama, random: torch.Generator) -> Batch:
    tokens = torch.randint(spec.vocabulary, (spec.batch, spec.length), generator=random)
    labels = tokens.clone()
    labels[:, : int(spec.masked * spec.length)] = IGNORED
    return {"input_ids": tokens, "labels": labels}


def positions(batch: Batch) -> torch.Tensor:
    rows, length = batch["input_ids"].shape
    return torch.arange(length, device=batch["input_ids"].device).repeat(rows, 1)
