"""A DeepSpeed config as triggers see it: by dotted key, in one spelling, and with DeepSpeed's defaults.

The dashboard's static/audit.js does the same from these tables, and a test holds the two together.
"""

from collections.abc import Mapping
from typing import Any

from dsparity.defects.releases import is_within
from dsparity.schemas import spelling

ZERO = "zero_optimization"
STAGE = f"{ZERO}.stage"
#: Of the keys that triggers name. Any other key is false where a config leaves it out.
DEFAULTS: dict[str, Any] = {
    STAGE: 0,
    "gradient_accumulation_steps": 1,
    "gradient_clipping": 0,
    "gradient_predivide_factor": 1,
    "managed_gradient_accumulation": True,
    "fp16.hysteresis": 2,
    "fp16.loss_scale": 0,
    "fp16.loss_scale_window": 1000,
    "optimizer.params.adam_w_mode": True,
    "timers.throughput.synchronized": True,
    f"{ZERO}.contiguous_gradients": True,
    f"{ZERO}.reduce_scatter": True,
    f"{ZERO}.offload_optimizer.device": "none",
    f"{ZERO}.offload_param.device": "none",
    f"{ZERO}.offload_param.pin_memory": True,  # older releases have False, but only a stated wish can be ignored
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
#: Features that the oldest releases lack: the first whose source has one, its key, and its value if only one counts.
FEATURES: dict[str, tuple[str, str, str | None]] = {
    "`sequence_parallel_size`": ("0.15.0", "sequence_parallel_size", None),
    "`stage3_module_granularity_threshold`": ("0.16.0", f"{ZERO}.stage3_module_granularity_threshold", None),
    "AutoTP": ("0.16.4", "tensor_parallel.autotp_size", None),
    "DeepCompile": ("0.16.6", "compile.deepcompile", None),
    "`tp_overlap_comm`": ("0.16.6", "tensor_parallel.tp_overlap_comm", None),
    "`checkpoint.writer`": ("0.17.1", "checkpoint.writer", None),
    "`torch_autocast`": ("0.17.2", "torch_autocast.enabled", None),
    "ZenFlow": ("0.17.5", f"{ZERO}.zenflow", None),
    "Muon": ("0.17.6", "optimizer.type", "muon"),
    "`leaf_module`": ("0.18.0", f"{ZERO}.leaf_module", None),
    "SuperOffload": ("0.18.0", f"{ZERO}.offload_optimizer.super_offload", None),
    "bf16 master weights": ("0.18.3", "bf16.bf16_master_weights_and_grads", None),
    "AutoTP's presets": ("0.18.6", "tensor_parallel.preset_model", None),
    "AutoSP": ("0.18.9", "compile.passes", "autosp"),
    "`save_muon_momentum_buffer_in_memory`": ("0.18.9", f"{ZERO}.save_muon_momentum_buffer_in_memory", None),
    "AutoEP": ("0.19.2", "expert_parallel.enabled", None),
    "`managed_gradient_accumulation`": ("0.19.4", "managed_gradient_accumulation", None),
    "DeepCompile's AutoTP": ("0.19.6", "compile.passes", "autotp"),
    "Reflow": ("0.20.2", f"{ZERO}.reflow", None),
}


def of(config: Mapping[str, Any], version: str) -> dict[str, Any]:
    """`config` may be nested or dotted. Texts come in lower case, and each section that is given is true."""
    given = _given(config)
    for feature in _lacking(given, version):
        given.pop(FEATURES[feature][1], None)
    settings = dict(DEFAULTS)
    for since, defaults in LATER_DEFAULTS.items():
        if is_within(version, since):
            settings |= defaults
    for key, value, implied in IMPLIED:
        if given.get(key) == value:
            settings |= implied
    return settings | given


def lacking(config: Mapping[str, Any], version: str) -> list[str]:
    """The features that the config turns on and the release does not have."""
    return _lacking(_given(config), version)


def _lacking(given: Mapping[str, Any], version: str) -> list[str]:
    def is_on(key: str, value: str | None) -> bool:
        usual = DEFAULTS.get(key, False)
        found = given.get(key, usual)
        return found != usual if value is None else value in (found if isinstance(found, list) else [found])

    return [name for name, (since, key, one) in FEATURES.items() if not is_within(version, since) and is_on(key, one)]


def _given(config: Mapping[str, Any]) -> dict[str, Any]:
    leaves = {
        key: spelling.of_text(value) if isinstance(value, str) else isinstance(value, Mapping) or value
        for key, value in spelling.entries(config)
        if value is not None
    }
    return {key[:place]: True for key in leaves for place, letter in enumerate(key) if letter == "."} | leaves
