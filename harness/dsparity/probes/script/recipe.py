"""What a script asked of DeepSpeed, as a training that the reference can follow."""

import inspect
from typing import Any

import torch

from dsparity.parity.dtypes import TORCH
from dsparity.parity.expectations import Expectations
from dsparity.probes.script.recording import Recorder
from dsparity.schemas.errors import Unsuited
from dsparity.schemas.models import Mlp
from dsparity.schemas.training import Dtype, Optimizer, Precision, Training
from dsparity.versions import engine_state

_NAMES = {dtype: name for name, dtype in TORCH.items()}
_SCALER = (
    "loss_scale",
    "initial_scale_power",
    "loss_scale_window",
    "hysteresis",
    "consecutive_hysteresis",
    "min_loss_scale",
)


def training_of(recorder: Recorder) -> Training:
    """Its model is a stand-in, since the recorder has the real one."""
    engine = recorder.engine
    config = engine._config._param_dict
    fp16 = {key: value for key, value in config.get("fp16", {}).items() if key in _SCALER and value != "auto"}
    trained = next(parameter for parameter in recorder.parameters.values() if parameter.requires_grad)
    weights: Dtype = "bf16" if engine.bfloat16_enabled() else "fp16" if engine.fp16_enabled() else _NAMES[trained.dtype]
    autocast = getattr(engine, "torch_autocast_enabled", bool)() and _NAMES[engine.torch_autocast_dtype()]
    wire = engine.communication_data_type if "communication_data_type" in config else None
    power = fp16.get("initial_scale_power", 16) if "fp16" in (weights, autocast) else 0
    return Training(
        model=Mlp(),
        stage=config.get("zero_optimization", {}).get("stage", 0),
        precision=Precision(
            weights=weights, autocast=autocast or None, communication=wire and _NAMES[wire], loss_scale_power=power
        ),
        optimizer=_optimizer(engine_state.basic_optimizer(engine)),
        steps=1,
        clipping=config.get("gradient_clipping", engine.gradient_clipping()),
        settings={f"fp16.{key}": value for key, value in fp16.items()} if weights == "fp16" else {},
    )


def _optimizer(optimizer: torch.optim.Optimizer) -> Optimizer:
    name, group = type(optimizer).__name__, optimizer.param_groups[0]
    unusual = any(group.get(key) for key in ("amsgrad", "nesterov", "dampening", "maximize"))
    if name in ("Adam", "AdamW", "FusedAdam", "DeepSpeedCPUAdam") and not unusual:
        decoupled = name == "AdamW" or getattr(optimizer, "adam_w_mode", False) or group.get("decoupled_weight_decay")
        return _with_group(Optimizer(rule="adamw" if decoupled else "adam"), group)
    if (name == "SGD" and not unusual) or name in ("FusedLion", "DeepSpeedCPULion"):
        return _with_group(Optimizer(rule="sgd" if name == "SGD" else "lion"), group)
    if getattr(torch.optim, name, None) is not type(optimizer):
        raise Unsuited(f"the reference has no {name}, which is the script's optimizer")
    taken = inspect.signature(type(optimizer)).parameters
    params = {key: list(one) if isinstance(one, tuple) else one for key, one in group.items() if key in taken}
    return _with_group(
        Optimizer(rule="torch", name=name, params={key: params[key] for key in params.keys() - {"params", "lr"}}), group
    )


def _with_group(spec: Optimizer, group: dict[str, Any]) -> Optimizer:
    own = {
        key: float(group[key])
        for key in ("lr", "eps", "weight_decay")
        if isinstance(group.get(key), int | float | torch.Tensor)
    }
    params = spec.params | {key: own[key] for key in own.keys() & spec.params.keys()}
    return spec.replace(**own, params=params, betas=tuple(group.get("betas", (group.get("momentum", 0.9), 0.0)))[:2])


class Rates(Expectations):
    """A script may set its rates in any way, so they are taken as its optimizer had them at each step."""

    def __init__(self, recorder: Recorder) -> None:
        self._group_of = {f"model.{name}": index for name, index in recorder.group_of.items()}
        #: By applied step, each group's hyperparameters.
        self.applied: list[list[dict[str, Any]]] = []
        kinds = {f"model.{name}": _NAMES[one.dtype] for name, one in recorder.parameters.items()}
        weights = training_of(recorder).precision.weights
        self.other_dtypes = {name: kind for name, kind in kinds.items() if kind != weights}

    def step_optimizer(self, spec: Optimizer, done: int, name: str = "") -> Optimizer:
        return _with_group(spec, self.applied[done][self._group_of.get(name, 0)]) if done < len(self.applied) else spec
