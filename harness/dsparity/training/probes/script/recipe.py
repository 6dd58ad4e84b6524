"""What a script asked of DeepSpeed, as a training that the reference can follow."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from dsparity.capture import engine_state
from dsparity.parity.dtypes import TORCH
from dsparity.parity.expectations import Expectations
from dsparity.schemas.errors import Unsuited
from dsparity.schemas.models import Mlp
from dsparity.schemas.training import Dtype, Optimizer, Precision, Training
from dsparity.schemas.verdict import Claim
from dsparity.training.probes.script.recording import Recorder

_NAMES = {dtype: name for name, dtype in TORCH.items()}
_UNFOLLOWED = re.compile(r"master_weights_and_grads|optimizer_states$|^zero_quantized|zenflow")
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
    engine, config = recorder.engine, recorder.config
    sections = [config.get(name) or {} for name in ("bf16", "fp16", "zero_optimization")]
    if key := next((key for section in sections for key in section if section[key] and _UNFOLLOWED.search(key)), None):
        raise Unsuited(f"the check of a script does not follow `{key}`: check the config by itself")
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
    unusual |= not group.get("bias_correction", True)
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


def claims(recorder: Recorder, first_rates: list[dict[str, Any]], steps: list[int]) -> Iterator[Claim]:
    """The training was read from the engine, so the engine must have kept to what the script gave it."""
    engine, config = recorder.engine, recorder.config
    stage, found = config.get("zero_optimization", {}).get("stage", 0), int(engine.zero_optimization_stage())
    yield Claim.of(f"the engine is at stage {stage}", found == stage, f"stage {found}")
    for dtype, enabled in (("bf16", engine.bfloat16_enabled()), ("fp16", engine.fp16_enabled())):
        if config.get(dtype, {}).get("enabled") is True:
            yield Claim.of(f"the engine trains in {dtype}", bool(enabled), "another dtype")
    if not recorder.sets_boundaries and config.get("managed_gradient_accumulation", True):
        count = recorder.accumulation
        yield Claim.of(f"a step takes {count} micro-batches", set(steps) <= {count}, set(steps))
    named = config.get("optimizer", {}).get("params", {})
    for given, used in zip(recorder.groups or [{}], first_rates, strict=False):
        # Schedules move the rate and the first beta.
        for key, part in (("eps", ...), ("weight_decay", ...), ("betas", -1)):
            if (value := given.get(key, named.get(key))) is not None and not (key == "betas" and "scheduler" in config):
                holds = bool(np.array(used.get(key, np.nan))[part].tolist() == np.array(value)[part].tolist())
                yield Claim.of(f"the optimizer has the `{key}` that it was given", holds, used.get(key))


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
