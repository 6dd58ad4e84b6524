"""Tiny models of `transformers`, each with its own way to start: ties, fixed tables, fused experts."""

from typing import Any, NamedTuple

import transformers

VOCABULARY = 99
_DECODER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


class Architecture(NamedTuple):
    #: Ends the name of its `AutoModelFor` class.
    task: str
    config: dict[str, Any]
    #: Where an adapter goes.
    targets: tuple[str, ...] = ("q_proj", "v_proj")


ARCHITECTURES = {
    "llama": Architecture("CausalLM", _DECODER | {"tie_word_embeddings": True}),
    "gpt2": Architecture("CausalLM", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 32}, ("c_attn",)),
    "bert": Architecture("MaskedLM", _DECODER | {"max_position_embeddings": 32}, ("query", "value")),
    "mixtral": Architecture("CausalLM", _DECODER | {"num_key_value_heads": 2, "num_local_experts": 4}),
    "t5": Architecture(
        "Seq2SeqLM",
        {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, "decoder_start_token_id": 0},
        ("q", "v"),
    ),
}


def config_of(name: str) -> Any:
    return transformers.AutoConfig.for_model(name, **ARCHITECTURES[name].config, **_TOKENS)


def class_of(name: str) -> Any:
    return getattr(transformers, f"AutoModelFor{ARCHITECTURES[name].task}")
