"""The config's learning-rate schedule, shortened so that a few steps go through its warm-up, stairs and decay."""

import math
from typing import Any

from dsparity.configs import keys
from dsparity.configs.draft import Draft
from dsparity.configs.recipe import refuse_if_misspelt
from dsparity.schemas.errors import UsageError
from dsparity.schemas.training import Optimizer, Schedule

#: The length of a run that has a schedule, whose first steps may have a rate of 0.
STEPS = 8

_ENDLESS = 2**30
_PREFIX = "scheduler.params."
_SHORTENED = f"the schedule is shortened to fit {STEPS} steps"
_WARM_UP = ("warmup_num_steps", "warmup_type")
#: By type: the parameters that it needs, and the rest that it takes.
_SCHEDULERS = {
    "WarmupLR": ((), (*_WARM_UP, "warmup_min_lr", "warmup_max_lr")),
    "WarmupDecayLR": (("total_num_steps",), (*_WARM_UP, "warmup_min_lr", "warmup_max_lr")),
    "WarmupCosineLR": (("total_num_steps",), (*_WARM_UP, "warmup_min_ratio", "cos_min_ratio")),
    "OneCycle": (
        ("cycle_min_lr", "cycle_max_lr"),
        (
            *("cycle_first_step_size", "cycle_second_step_size", "cycle_first_stair_count", "cycle_second_stair_count"),
            *("decay_lr_rate", "decay_step_size", "cycle_momentum", "cycle_min_mom", "cycle_max_mom", "decay_mom_rate"),
        ),
    ),
    "LRRangeTest": (
        (),
        ("lr_range_test_min_lr", "lr_range_test_step_size", "lr_range_test_step_rate", "lr_range_test_staircase"),
    ),
}
#: Those of torch's that need nothing but numbers.
_TORCHS = (
    *("StepLR", "MultiStepLR", "ConstantLR", "LinearLR", "ExponentialLR", "PolynomialLR", "CosineAnnealingLR"),
    *("CosineAnnealingWarmRestarts", "CyclicLR", "OneCycleLR"),
)
#: The most steps that each phase may take, and whether it is long by default.
_PHASES = {
    "warmup_num_steps": (3, True),
    "total_num_steps": (STEPS, True),
    "cycle_first_step_size": (3, True),
    "cycle_second_step_size": (3, False),
    "decay_step_size": (1, False),
    "lr_range_test_step_size": (3, True),
    **dict.fromkeys(("step_size", "step_size_up", "step_size_down", "T_0"), (3, False)),
    **dict.fromkeys(("T_max", "total_iters"), (STEPS - 2, False)),
}
_PEAKS = ("warmup_max_lr", "cycle_max_lr", "lr_range_test_min_lr", "max_lr")
_RATES = (*_PEAKS, "warmup_min_lr", "cycle_min_lr", "base_lr", "eta_min")


def schedule(draft: Draft, rate: float) -> Schedule | None:
    """`rate` is the optimizer's."""
    name = draft.take("scheduler.type")
    if name is None:
        draft.ignore("scheduler.", "`scheduler.type` is missing")
        return None
    if name in _TORCHS:
        names = [key.removeprefix(_PREFIX) for key in draft.left if key.startswith(_PREFIX)]
        params = _shortened(draft, {key: draft.take(_PREFIX + key) for key in names}, ())
        if name == "OneCycleLR":
            params = _endless(draft, params)
        return Schedule(type=name, params=params, in_config=True)
    if name not in _SCHEDULERS:
        if name not in ("ReduceLROnPlateau", "LambdaLR", "MultiplicativeLR"):
            refuse_if_misspelt("scheduler.type", name, (*_SCHEDULERS, *_TORCHS))
        draft.leave_out("scheduler.type", f"not judged: the reference has no {name}")
        draft.drop("scheduler.", f"{name} is left out")
        return None
    needed, optional = _SCHEDULERS[name]
    params = {key: draft.take(_PREFIX + key) for key in (*needed, *optional) if _PREFIX + key in draft.left}
    for key in draft.left:
        if key.startswith(_PREFIX) and key not in keys.OFF and (key in keys.KNOWN or keys.suggestion(key)):
            raise UsageError(f"{name} takes no `{key}`{'' if key in keys.KNOWN else keys.suggestion(key)}")
    for key in needed:
        if key not in params:
            raise UsageError(f"{name} needs `{_PREFIX}{key}`")
    if "warmup_type" in params:  # DeepSpeed would only warn, and use "log"
        keys.one_of("log", "linear").of(f"{_PREFIX}warmup_type", params["warmup_type"])
    # These defaults differ between versions, or would keep a rate from being raised with the others.
    peaks = {"warmup_max_lr": rate if name == "WarmupLR" else 1e-3, "lr_range_test_min_lr": 1e-3}
    params = {key: value for key, value in peaks.items() if key in optional} | params
    return Schedule(type=name, params=_shortened(draft, params, (*needed, *optional)))


def _endless(draft: Draft, params: dict[str, Any]) -> dict[str, Any]:
    """`OneCycleLR` raises past its last step, so only its rise is shortened."""
    lengths = ("total_steps", "epochs", "steps_per_epoch")
    if "max_lr" not in params or not (params.get("total_steps") or all(map(params.get, lengths[1:]))):
        raise UsageError(f"OneCycleLR needs `{_PREFIX}max_lr` and `total_steps`, or `epochs` and `steps_per_epoch`")
    for key in (*lengths, "pct_start"):
        draft.explain(_PREFIX + key, "the rate rises for 3 steps, and the cycle outlasts the measuring")
    rest = {key: value for key, value in params.items() if key not in lengths}
    return rest | {"total_steps": _ENDLESS, "pct_start": 4 / _ENDLESS}


def trainers_own(draft: Draft) -> Schedule:
    """The one that the Trainer makes for a config that has none."""
    arguments, usual = draft.given.arguments, {"warmup_num_steps": 100, "total_num_steps": 1000}
    params = {key: arguments.filling.get(_PREFIX + key, value) for key, value in usual.items()}
    return Schedule(type="transformers", params=_shortened(draft, params, ()) | {"name": arguments.schedule})


def _shortened(draft: Draft, given: dict[str, Any], taken: tuple[str, ...]) -> dict[str, Any]:
    params = dict(given)
    for key, (most, long) in _PHASES.items():
        if key in params or (long and key in taken):
            params[key] = min(keys.SIZE.of(_PREFIX + key, params.get(key, most)), most)
    if given.get("warmup_num_steps", 1000) >= given.get("total_num_steps", math.inf):  # it never comes to decay
        params["warmup_num_steps"] = params["total_num_steps"]
    if params.get("decay_step_size"):  # room for the decay after the cycle
        params["cycle_second_step_size"] = min(params.get("cycle_second_step_size", 2), 2)
    for key in ("cycle_first_stair_count", "cycle_second_stair_count"):
        if key in params:  # a stair shows only if it is longer than a step
            params[key] = min(params[key], 2)
    if isinstance(params.get("milestones"), list):
        params["milestones"] = list(range(2, STEPS, 2))[: len(params["milestones"])]
    for key in params:
        if params[key] != given.get(key):
            draft.explain(_PREFIX + key, _SHORTENED)
    return params


def raise_rates(
    draft: Draft, optimizer: Optimizer, schedule: Schedule | None, least: float
) -> tuple[Optimizer, Schedule | None]:
    """With all rates raised by one factor, so that the highest is `least` or more and its updates can be judged."""
    params: dict[str, Any] = dict(schedule.params) if schedule else {}
    params |= {key: keys.RATE.of(_PREFIX + key, params[key]) for key in _RATES if key in params}
    peak = next((params[key] for key in _PEAKS if key in params), optimizer.lr)
    if peak >= least:
        return optimizer, schedule

    def raised(key: str, rate: float) -> float:
        draft.explain(key, "raised so that a few steps move the weights")
        return float(f"{min(rate / peak, 1000.0) * least:.3g}") if peak else least

    params |= {key: raised(f"scheduler.params.{key}", params[key]) for key in _RATES if key in params}
    optimizer = optimizer.replace(lr=raised("optimizer.params.lr", optimizer.lr))
    return optimizer, schedule and schedule.replace(params=params)
