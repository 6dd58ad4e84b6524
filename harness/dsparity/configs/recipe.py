"""The config's precision and optimizer, as the reference needs them and fitted to a run of a few steps."""

import difflib
import math
from typing import Any

from dsparity.configs import keys
from dsparity.configs.draft import Draft
from dsparity.configs.reading import shown
from dsparity.schemas.errors import UsageError
from dsparity.schemas.training import Optimizer, Precision

#: A larger loss scale would spend a short run's steps on overflows.
_MOST_SCALE_POWER = 10
#: By type, the defaults of DeepSpeed's or torch's class.
_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adamw": {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0},
    "adam": {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0},
    "muon": {"lr": 1e-3, "betas": (0.9, 0.95), "eps": 1e-10, "weight_decay": 0.0},
    "lion": {"lr": 1e-3, "betas": (0.9, 0.999), "weight_decay": 0.0},
    "sgd": {"lr": 1e-3, "momentum": 0.0, "weight_decay": 0.0},
}
_TORCHS = ("ASGD", "Adadelta", "Adafactor", "Adagrad", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop")
_OTHER_OPTIMIZERS = ("lamb", "muadam", "muadamw", "musgd", "onebitadam", "onebitlamb", "zerooneadam")
_PREFIX = "optimizer.params."


def precision(draft: Draft) -> Precision:
    on = [name for name in ("bf16", "fp16", "torch_autocast") if draft.take(f"{name}.enabled")]
    if on[:2] == ["bf16", "fp16"]:
        raise UsageError("`bf16.enabled` and `fp16.enabled` are both true, which DeepSpeed refuses")
    for name in sorted({"bf16", "fp16", "torch_autocast"} - set(on)):
        draft.drop(f"{name}.", f"{name} is off")
    fields: dict[str, Any] = {
        "communication": draft.take("communication_data_type"),
        "accumulation": draft.take("data_types.grad_accum_dtype"),
    }
    if "torch_autocast" in on:
        fields["autocast"] = draft.take("torch_autocast.dtype", "fp16", "autocast's default on a GPU")
        if fields["autocast"] == "fp32":
            raise UsageError('`torch_autocast.dtype` must be "bfloat16" or "float16"')
        fields["loss_scale_power"] = 16 if fields["autocast"] == "fp16" else 0  # GradScaler's own start
    for dtype in set(on) - {"torch_autocast"}:
        fields["weights"] = dtype
        fields["masters"] = dtype if draft.take(f"{dtype}.{dtype}_master_weights_and_grads") else "fp32"
        fields["moments"] = dtype if dtype == "bf16" and draft.take("bf16.bf16_optimizer_states") else "fp32"
    if "fp16" in on:
        fields["loss_scale_power"] = _loss_scale_power(draft)
    return Precision(**fields)


def _loss_scale_power(draft: Draft) -> int:
    why = "a short run has no steps to spend on overflows"
    start = draft.take("fp16.initial_scale_power", 16, why)
    power = min(start, _MOST_SCALE_POWER)
    if 2 ** (power - 2) < draft.left.get("fp16.min_loss_scale", 1) < 2 ** min(start, 64) and power < start:
        draft.left["fp16.min_loss_scale"] = 2 ** (power - 2)
        draft.explain("fp16.min_loss_scale", "lowered with the scale, so that a step can overflow")
    static = min(draft.take("fp16.loss_scale", 0), 2**_MOST_SCALE_POWER)
    if not static:
        return power
    draft.settings["fp16.loss_scale"] = static
    draft.explain("fp16.loss_scale", why)
    draft.explain("fp16.initial_scale_power", "the loss scale is static")
    return max(math.ceil(math.log2(static)), 0)


def optimizer(draft: Draft, offloaded: bool, loop: str) -> Optimizer:
    forced = draft.take("zero_force_ds_cpu_optimizer", True)
    name = draft.take("optimizer.type")
    if name is None:
        draft.ignore("optimizer.", "`optimizer.type` is missing")
        if loop != "deepspeed":  # Accelerate swaps in DeepSpeed's where offload needs that
            draft.settings |= {"zero_force_ds_cpu_optimizer": forced} if offloaded else {}
            filling = draft.given.arguments.filling
            given = {key: filling[_PREFIX + key] for key in _OPTIMIZERS["adamw"] if _PREFIX + key in filling}
            return Optimizer(source="torch", **given)
        draft.explain("optimizer", "the config has none, and offload needs DeepSpeed's own")
        return Optimizer(source="deepspeed" if offloaded and forced else "torch")
    if not forced:
        draft.settings["zero_force_ds_cpu_optimizer"] = False
    unusual = any(draft.left.get(_PREFIX + key) for key in ("nesterov", "dampening"))
    if name in _TORCHS or (name == "SGD" and unusual) or name.lower() == "adagrad":
        return _of_torch(draft, "Adagrad" if name.lower() == "adagrad" else name)
    # DeepSpeed takes its own optimizers' names in any case, and torch's as torch writes them.
    rule = name.lower() if name.lower() != "sgd" or name == "SGD" else name + "?"
    if rule not in _OPTIMIZERS:
        if rule not in _OTHER_OPTIMIZERS:
            refuse_if_misspelt("optimizer.type", name, ("Adam", "AdamW", "Lion", "Muon", "SGD", *_TORCHS))
        draft.leave_out("optimizer.type", f"not judged: the reference has no {name}")
        draft.drop("optimizer.", f"AdamW stands in for {name}")
        draft.explain("optimizer", f"AdamW stands in for {name}")
        return Optimizer()

    draft.explain("optimizer.params", "the optimizer's default")
    draft.settings["optimizer.type"] = name
    defaults = dict(_OPTIMIZERS[rule])
    if rule in ("adam", "adamw"):
        switches = {key: draft.take(f"optimizer.params.{key}") for key in ("adam_w_mode", "torch_adam")}
        draft.settings |= {f"optimizer.params.{key}": value for key, value in switches.items() if value is not None}
        rule = "adam" if rule == "adam" and switches["adam_w_mode"] is False else "adamw"
        for key in (f"{_PREFIX}fused", f"{_PREFIX}foreach") if switches["torch_adam"] else ():
            draft.settings |= {key: draft.take(key)} if key in draft.left else {}
        if switches["torch_adam"] and rule == "adamw":
            defaults["weight_decay"] = 0.01
    # A short run needs a rate of its own. Torch's defaults are not on trial.
    open_ = [key for key in defaults if key != "lr" and not draft.settings.get(f"{_PREFIX}torch_adam")]
    fields: dict[str, Any] = {"unstated": tuple(key for key in open_ if _PREFIX + key not in draft.left)}
    fields |= {key: draft.take(_PREFIX + key, default) for key, default in defaults.items()}
    if rule == "muon":
        fields["params"] = _of_muon(draft)
    if rule == "sgd":
        fields["betas"] = (fields.pop("momentum"), 0.0)
    for key in draft.left:
        if key.startswith("optimizer.params.") and key not in keys.KNOWN and (hint := keys.suggestion(key)):
            raise UsageError(f"{name} takes no `{key}`{hint}")
    return Optimizer(rule=rule, **fields)


def _of_muon(draft: Draft) -> dict[str, Any]:
    """Its own arguments. A scheduler gives both halves one rate."""
    given = {key.removeprefix(_PREFIX) for key in draft.given.values}
    if "torch_adam" in given:
        draft.settings[f"{_PREFIX}torch_adam"] = draft.take(f"{_PREFIX}torch_adam")
    rates = {key: draft.take(_PREFIX + key, why="both halves take one rate") for key in ("muon_lr", "adam_lr")}
    own = {key: draft.take(_PREFIX + key) for key in ("momentum", "ns_method")}
    if "scheduler.type" not in given and rates["muon_lr"]:
        own["muon_lr"] = max(rates["muon_lr"], Optimizer().lr)
        draft.explain(f"{_PREFIX}muon_lr", "a smaller update would be lost in rounding")
    return {key: value for key, value in own.items() if value is not None}


def _of_torch(draft: Draft, name: str) -> Optimizer:
    """With all its arguments passed on. One that it does not take is refused by plain PyTorch's run."""
    params = {key.removeprefix(_PREFIX): draft.take(key) for key in [*draft.left] if key.startswith(_PREFIX)}
    rate = params.pop("lr", 1e-3)
    draft.explain("optimizer.params", "the optimizer's default")
    usual = {key: params[key] for key in ("eps", "weight_decay") if key in params}
    return Optimizer(rule="torch", name=name, params=params, lr=rate, betas=params.get("betas", (0.9, 0.999)), **usual)


def refuse_if_misspelt(key: str, name: str, names: tuple[str, ...]) -> None:
    lowered = {one.lower(): one for one in names}
    if close := difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=0.7):
        raise UsageError(f"`{key}` is {shown(name)}, which DeepSpeed does not have: did you mean {lowered[close[0]]}?")
