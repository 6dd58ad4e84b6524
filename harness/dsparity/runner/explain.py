"""Drops a failing training's traits one by one, until every one that is left is needed for it to fail."""

import json
from collections.abc import Iterator
from typing import Any

from dsparity.ranks.parent import Notify
from dsparity.records.models import Blocks
from dsparity.records.record import Explanation, Record
from dsparity.records.scenario import Scenario
from dsparity.records.training import Precision, Training
from dsparity.runner.measure import measure
from dsparity.runner.station import Rig
from dsparity.workloads.config import deepspeed_config

#: The fields that are one trait each: what to call it, and the value without it.
_FIELDS: dict[str, tuple[str, Any]] = {
    "compiler": ("compiling", None),
    "resume": ("resuming from a checkpoint", None),
    "pipeline": ("a pipeline", False),
    "schedule": ("the learning-rate schedule", None),
    "clipping": ("clipping", 0.0),
    "zero_init": ("zero.Init", False),
    "offload_parameters": ("{} offload of parameters", None),
    "offload_optimizer": ("{} offload", None),
    "accumulation": ("accumulation", 1),
}
_DEVICES = {"cpu": "CPU", "nvme": "NVMe"}
#: The sections of the config that mean nothing once their trait has gone.
_SECTIONS = ("fp16", "bf16", "torch_autocast", "optimizer", "scheduler", "offload_optimizer", "offload_param")

#: What to call a trait, and the training without it; None where the others cannot do without it.
Drop = tuple[str, Training | None]


def explain(scenario: Scenario, record: Record, rig: Rig, notify: Notify = lambda _: None) -> Explanation | None:
    """None for a scenario that did not fail, or that has no traits."""
    training = scenario.workload
    if record.status != "fail" or not isinstance(training, Training):
        return None
    kinds, reason = {fault.kind for fault in record.faults}, record.reason
    needed: set[str] = set()
    while drop := next(((name, rest) for name, rest in _drops(training) if rest and name not in needed), None):
        name, rest = drop
        notify(f"trying without {name}")
        # Under another id, so that no known defect claims it.
        tried = measure(scenario.but(id="explain/trial", workload=rest, counterpart=None), rig, timed=False)
        if tried.status == "fail" and kinds & {fault.kind for fault in tried.faults}:
            training, reason = rest, tried.reason
        else:
            needed.add(name)
    notify("")
    return Explanation(
        needs=tuple(reversed([name for name, _ in _drops(training)])),
        reason=reason,
        config=deepspeed_config(training, record.provenance.placement.ranks),
    )


def _drops(training: Training) -> Iterator[Drop]:
    """The stage comes last, since most other traits rest on it."""
    for key, value in training.settings.items():
        rest = {other: kept for other, kept in training.settings.items() if other != key}
        yield f"{key} = {json.dumps(value)}", _without(training, settings=rest)
    for habit in training.habits:
        yield habit, _without(training, habits=tuple(other for other in training.habits if other != habit))
    if isinstance(model := training.model, Blocks):
        for quirk in model.quirks:
            quirks = tuple(other for other in model.quirks if other != quirk)
            yield quirk, _without(training, model=model.but(quirks=quirks))
    if training.optimizer.rule != "adamw":
        yield (
            f"the {training.optimizer.rule} optimizer",
            _without(training, optimizer=training.optimizer.but(rule="adamw")),
        )
    elif training.optimizer.source == "deepspeed":
        yield "DeepSpeed's optimizer", _without(training, optimizer=training.optimizer.but(source="torch"))
    for field, (name, default) in _FIELDS.items():
        if (value := getattr(training, field)) != default and not (field == "compiler" and training.sequence):
            yield name.format(_DEVICES.get(str(value))), _without(training, **{field: default})
    yield from _precision_drops(training)
    if training.stage:
        # One stage down at a time, so that what is left is the lowest stage that fails.
        yield f"stage {training.stage}", _without(training, stage=training.stage - 1)


def _precision_drops(training: Training) -> Iterator[Drop]:
    precision = training.precision
    for field, key in (("wire", "communication_data_type"), ("accumulation", "grad_accum_dtype")):
        if value := getattr(precision, field):
            yield f"{key} {value}", _without(training, precision=precision.but(**{field: None}))
    if precision.compute != "fp32":
        overflows = isinstance(training.model, Blocks) and "overflow" in training.model.quirks  # which fp32 never skips
        name = f"{precision.autocast} autocast" if precision.autocast else precision.weights
        yield name, None if overflows else _without(training, precision=Precision(wire=precision.wire))


def _without(training: Training, **changes: Any) -> Training | None:
    try:
        rest = training.but(**changes)
    except ValueError:
        return None
    bare = deepspeed_config(rest.but(settings={}), 1)
    gone = {section for section in _SECTIONS if section not in bare and section not in bare["zero_optimization"]}
    # A setting that is needed keeps its section, and so the trait that the section belongs to.
    return None if any(gone.intersection(key.split(".")[:-1]) for key in rest.settings) else rest
