"""A `transformers` config, with the configs nested in it, cut down to the size of a toy and with nothing random."""

import re
from typing import Any

#: Tokens in a row.
LENGTH = 32

_HIDDEN, _HEADS, _VOCABULARY = 64, 4, 256
#: Where DeepSpeed must swap: it keeps a shard under 1 MiB in memory.
_WIDE_VOCABULARY = 16640
#: The most that each size may be, under the names that architectures give it.
_MOST = {
    name: most
    for most, names in (
        (2, "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers"),
        (_HIDDEN, "hidden_size n_embd d_model dim embedding_size word_embed_proj_dim"),
        (_HEADS, "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads"),
        (_HIDDEN // _HEADS, "head_dim d_kv rotary_dim"),
        (2 * _HIDDEN, "intermediate_size n_inner d_ff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim"),
        (2 * _HIDDEN, "ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size"),
        (2 * LENGTH, "max_position_embeddings n_positions n_ctx"),
        (4, "num_experts num_local_experts"),
        (2, "num_experts_per_tok depth depths num_decoder_hidden_layers"),
        (4, "n_routed_experts num_conv_pos_embedding_groups mm_tokens_per_image"),
        (4, "num_query_tokens resampler_n_latents"),
        (2, "scale_factor resampler_depth"),
        (_HIDDEN, "encoder_hidden_size projection_size projector_input_dim projector_output_dim vision_output_dim"),
        (1, "n_group n_groups topk_group first_k_dense_replace"),
        (_HIDDEN, "embed_dim out_hidden_size projection_dim vision_embed_dim pooler_output_size classifier_proj_size"),
        (_HIDDEN // 2, "conv_dim hidden_sizes kv_lora_rank q_lora_rank"),
        (_HIDDEN // _HEADS, "num_conv_pos_embeddings v_head_dim query_pre_attn_scalar state_size chunk_size"),
        (_HIDDEN // _HEADS // 2, "qk_rope_head_dim qk_nope_head_dim"),
        (LENGTH, "max_source_positions"),
        (2 * LENGTH, "max_target_positions"),
    )
    for name in names.split()
}
_UNUSED = (
    "_name_or_path",
    "dtype",
    "torch_dtype",
    "quantization_config",
    "transformers_version",
    "id2label",
    "label2id",
)
_RANDOM = re.compile(r"dropout|pdrop|layerdrop|drop_path|jitter_noise|mask_(time|feature)_prob")
#: An image is this many patches wide.
_PATCHES = 4


def steady(config: dict[str, Any]) -> dict[str, Any]:
    own = {key: _steady(key, value) for key, value in config.items() if key not in _UNUSED}
    return own | {key: steady(value) for key, value in _nested(config).items()} | {"use_cache": False}


def shrunk(config: dict[str, Any], wide: bool) -> dict[str, Any]:
    small = config | {key: _capped(config[key], most) for key, most in _MOST.items() if key in config}
    small |= {key: shrunk(value, wide) for key, value in _nested(config).items()}
    if isinstance(config.get("vocab_size"), int):
        small["vocab_size"] = _WIDE_VOCABULARY if wide else min(config["vocab_size"], _VOCABULARY)
    if (groups := config.get("num_key_value_heads")) and isinstance(heads := config.get("num_attention_heads"), int):
        fewer = small["num_attention_heads"]
        small["num_key_value_heads"] = fewer if groups == heads else 2 if groups > 1 and fewer % 2 == 0 else 1
    small |= _image(config, _PATCHES)
    if "image_grid_pinpoints" in config:  # its image comes twice, as a whole and as one tile
        vision = small["vision_config"] = small["vision_config"] | _image(config["vision_config"], _PATCHES // 2)
        small["image_grid_pinpoints"] = [[vision["image_size"]] * 2]
    if "qk_rope_head_dim" in config:
        small |= {"head_dim": small["qk_rope_head_dim"], "qk_head_dim": 2 * small["qk_rope_head_dim"]}
    if (rope := config.get("rope_parameters")) and (
        "mrope_section" in rope or re.search(r"(_vl|4v)_text", config["model_type"])
    ):
        sections = [2, 3, 3] if rope.get("partial_rotary_factor", 1) == 1 else [2, 1, 1]  # half of what is rotated
        small["rope_parameters"] = rope | {"mrope_section": sections}
    if isinstance(config.get("num_heads"), list):  # by stage, each twice as wide as the last
        small["num_heads"] = [2 ** (stage + 1) for stage in range(len(config["num_heads"]))]
    if "expand" in config and "num_heads" in config:  # a state-space layer's heads share its inner width
        small["num_heads"] = small["expand"] * small["hidden_size"] // small["head_dim"]
    return small | _indices(small)


def _image(config: dict[str, Any], patches: int) -> dict[str, Any]:
    if not isinstance(config.get("image_size"), int | list) or "window_size" in config:  # windows need their image
        return {}
    patch = config.get("patch_size")
    patch = patch[0] if isinstance(patch, list) else patch
    most = patches * patch if isinstance(patch, int) and "depths" not in config else 64
    return {"image_size": _capped(config["image_size"], most)}


def vocabulary(config: dict[str, Any]) -> int | None:
    return next(filter(None, (one.get("vocab_size") for one in (*_nested(config).values(), config))), None)


def _indices(small: dict[str, Any]) -> dict[str, Any]:
    """Whatever names a token or a layer that is gone."""
    found: dict[str, Any] = {}
    size, layers = vocabulary(small) or _VOCABULARY, small.get("num_hidden_layers", small.get("depth"))
    # An image's placeholder must be no other token.
    pictures = [key for key in small if re.search(r"(image|video|vision\w*|[be]oi)_token_(id|index)$", key)]
    for key, value in small.items():
        if re.search(r"_token_(id|index)$", key) and (value is not None or key.startswith("image")):
            spare = size - 2 - pictures.index(key) if key in pictures else size - 1
            found[key] = value if isinstance(value, int) and value < size else spare
        elif key.endswith("layer_types") and isinstance(value, list):
            found[key] = [*dict.fromkeys(value), *value][:layers]  # one of each kind first
        elif key.endswith(("suppress_tokens", "forced_decoder_ids")) or key in ("out_features", "out_indices"):
            found[key] = None
        elif key in ("vision_feature_layer", "vision_feature_layers"):
            found[key] = [max(min(one, 1), -2) for one in value] if isinstance(value, list) else max(min(value, 1), -2)
        elif key in ("fullatt_block_indexes", "deepstack_visual_indexes"):
            found[key] = [1]
    return found


def _nested(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {key: value for key, value in config.items() if isinstance(value, dict) and "model_type" in value}


def _capped(value: Any, most: int) -> Any:
    if isinstance(value, list | tuple) and most != _HEADS:  # heads by stage must still divide their widths
        return [_capped(one, most) for one in value]
    return min(value, most) if isinstance(value, int) else value


def _steady(key: str, value: Any) -> Any:
    return 0.0 if _RANDOM.search(key) and isinstance(value, int | float) and not isinstance(value, bool) else value
