"""The faults of an engine. This folder is copied into a DeepSpeed, where `planted.json` says which are on."""

import builtins
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from . import dividing, late, numbers, options, quantizer, running, telling

FAULTS = vars(dividing) | vars(late) | vars(numbers) | vars(options) | vars(running) | vars(telling)


def _switch() -> Any:
    return json.loads(Path(__file__).parent.with_suffix(".json").read_text())


def install(engine_class: Any) -> None:
    build = engine_class.__init__
    if "unimportable" in _switch()["faults"]:
        raise KeyError("planted")

    def faulty(engine: Any, *arguments: Any, config_class: Any, **named: Any) -> None:
        switch = _switch()
        faults = switch["faults"] if switch["stage"] in (None, config_class.zero_optimization_stage) else {}
        for name in faults.keys() & _BEFORE:
            _BEFORE[name](config_class)
        build(engine, *arguments, config_class=config_class, **named)
        for name, given in faults.items():
            if name in FAULTS:
                FAULTS[name](engine, *given)

    engine_class.__init__ = faulty


if __name__ == "deepspeed.planted":
    vars(builtins)["planted"] = lambda name: name in _switch()["faults"]

_BEFORE: dict[str, Callable[[Any], object]] = {
    "autocast_ignored": lambda config: setattr(config, "torch_autocast_enabled", False),
    "bf16_on_the_wire": lambda config: setattr(config, "communication_data_type", torch.bfloat16),
    "fp32_on_the_wire": lambda config: setattr(config, "communication_data_type", torch.float32),
    "clipping_ignored": lambda config: setattr(config, "gradient_clipping", 0.0),
    "offload_ignored": lambda config: setattr(config.zero_config, "offload_optimizer", None),
    "another_default_decay": lambda config: config.optimizer_params.setdefault("weight_decay", 0.01),
    "stage_ignored": lambda config: setattr(config, "zero_optimization_stage", 1),
    "a_bucket_a_tensor": lambda config: setattr(config.zero_config, "reduce_bucket_size", 1),
    "static_scale_ignored": lambda config: setattr(config.float16_config, "loss_scale", 0),
    "bucket_size_ignored": lambda config: setattr(config.zero_config, "reduce_bucket_size", 10**6),
    "round_robin_ignored": lambda config: setattr(config.zero_config, "round_robin_gradients", False),
    "sub_groups_ignored": lambda config: setattr(config.zero_config, "sub_group_size", 10**9),
    "persistence_ignored": lambda config: setattr(config.zero_config, "param_persistence_threshold", 0),
    "accumulation_dtype_ignored": lambda config: setattr(config, "grad_accum_dtype", None),
    "triton_preferred": lambda _: vars(sys.modules["deepspeed"].get_accelerator()).update(
        prefer_triton_grouped_mm=lambda: True
    ),
    "quantizer": lambda _: quantizer.install(127),
    "coarse_quantizer": lambda _: quantizer.install(7),
    "quantizers_off": lambda config: [
        section.update(zero_quantized_weights=False, zero_quantized_gradients=False)
        for section in (vars(config.zero_config), config._param_dict["zero_optimization"])
    ],
    "no_broadcast": lambda _: setattr(sys.modules["deepspeed.comm"], "broadcast", lambda *_, **__: None),
    "parameters_kept": lambda config: vars(config.zero_config).update(
        max_live_parameters=10**9, max_reuse_distance=10**9
    ),
}
