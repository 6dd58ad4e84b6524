"""One spelling for a DeepSpeed config, which a check, the watch and the known defects all read it in."""

from collections.abc import Iterator, Mapping
from typing import Any

_OF_STAGE_3 = (
    *("prefetch_bucket_size", "param_persistence_threshold", "model_persistence_threshold", "max_live_parameters"),
    *("max_reuse_distance", "gather_16bit_weights_on_model_save", "use_all_reduce_for_fetch_params"),
    *("allgather_sequential", "module_granularity_threshold"),
)
#: Other spellings that DeepSpeed takes, of keys and then of values.
KEYS = {"bfloat16": "bf16"} | {f"zero_optimization.{name}": f"zero_optimization.stage3_{name}" for name in _OF_STAGE_3}
VALUES = {"float32": "fp32", "float": "fp32", "bfloat16": "bf16", "float16": "fp16", "half": "fp16"}


def of_text(value: object) -> str:
    text = str(value).lower().removeprefix("torch.")
    return VALUES.get(text, text)


def entries(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted key, each section and then what is in it. Values are as they were given."""
    for name, value in section.items():
        yield (key := KEYS.get(prefix + name, prefix + name)), value
        if isinstance(value, Mapping):
            yield from entries(value, f"{key}.")
