"""A DeepSpeed config as triggers see it: by dotted key, in one spelling, and with DeepSpeed's defaults.

The dashboard's static/audit.js does the same from these tables, and a test holds the two together.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from dsparity.defects.releases import is_within

ZERO = "zero_optimization"
STAGE = f"{ZERO}.stage"
#: Of the keys that triggers name. Any other key is false where a config leaves it out.
DEFAULTS: dict[str, Any] = {
    STAGE: 0,
    "gradient_accumulation_steps": 1,
    "gradient_clipping": 0,
    "gradient_predivide_factor": 1,
    "managed_gradient_accumulation": True,
    "fp16.loss_scale": 0,
    "fp16.loss_scale_window": 1000,
    "optimizer.params.adam_w_mode": True,
    "timers.throughput.synchronized": True,
    f"{ZERO}.contiguous_gradients": True,
    f"{ZERO}.reduce_scatter": True,
    f"{ZERO}.offload_optimizer.device": "none",
    f"{ZERO}.offload_param.device": "none",
    f"{ZERO}.stage3_param_persistence_threshold": 100_000,
    f"{ZERO}.zero_hpz_partition_size": 1,
}
#: By the release that changed them.
LATER_DEFAULTS: dict[str, dict[str, Any]] = {"0.19.3": {"gradient_clipping": 1}}
#: By a key and its value: the defaults that follow from it.
IMPLIED: list[tuple[str, Any, dict[str, Any]]] = [
    (STAGE, 3, {f"{ZERO}.overlap_comm": True}),
    (f"{ZERO}.cpu_offload", True, {f"{ZERO}.offload_optimizer.device": "cpu"}),
    (f"{ZERO}.cpu_offload_param", True, {f"{ZERO}.offload_param.device": "cpu"}),
]
#: Other spellings that DeepSpeed takes, of keys and then of values.
KEYS = {"bfloat16": "bf16"} | {
    f"{ZERO}.{name}": f"{ZERO}.stage3_{name}"
    for name in ("param_persistence_threshold", "module_granularity_threshold", "use_all_reduce_for_fetch_params")
}
VALUES = {"float32": "fp32", "float": "fp32", "bfloat16": "bf16", "float16": "fp16", "half": "fp16"}


def of(config: Mapping[str, Any], version: str) -> dict[str, Any]:
    """`config` may be nested or dotted. Texts come in lower case, and each section that is given is true."""
    given = dict(_leaves(config, ""))
    given = {key[:place]: True for key in given for place, letter in enumerate(key) if letter == "."} | given
    settings = dict(DEFAULTS)
    for since, defaults in LATER_DEFAULTS.items():
        if is_within(version, since):
            settings |= defaults
    for key, value, implied in IMPLIED:
        if given.get(key) == value:
            settings |= implied
    return settings | given


def _leaves(section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        key = KEYS.get(prefix + name, prefix + name)
        if isinstance(value, Mapping):
            yield key, True
            yield from _leaves(value, f"{key}.")
        elif isinstance(value, str):
            text = value.lower().removeprefix("torch.")
            yield key, VALUES.get(text, text)
        elif value is not None:
            yield key, value
