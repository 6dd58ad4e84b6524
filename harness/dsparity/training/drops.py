"""The trainings that differ from one by lacking a single thing."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from dsparity.schemas.errors import UsageError
from dsparity.schemas.training import Optimizer, Precision, Training
from dsparity.training.features.registry import deepspeed_config

#: The sections of the config that mean nothing once their trait has gone.
_SECTIONS = ("fp16", "bf16", "torch_autocast", "optimizer", "scheduler", "offload_optimizer", "offload_param")

#: What to call a trait, and the training without it; None where the others cannot do without it.
Drop = tuple[str, Training | None]


def drops(training: Training) -> Iterator[Drop]:
    """The stage comes last, since most other traits rest on it."""
    for key, value in training.settings.items():
        rest = {other: kept for other, kept in training.settings.items() if other != key}
        yield f"{key} = {json.dumps(value)}", _without(training, settings=rest)
    for option in training.loop_options:
        yield option, _without(training, loop_options=tuple(one for one in training.loop_options if one != option))
    for option in training.model_options:
        others = tuple(one for one in training.model_options if one != option)
        yield option, _without(training, model=training.model.replace(options=others))
    for name, changes in _foundations(training):
        yield name, None if changes is None else _without(training, **changes)


def _foundations(training: Training) -> Iterator[tuple[str, dict[str, Any] | None]]:
    """The parts that are fields of a training, each with the values that take it away."""
    spec, precision, places = training.optimizer, training.precision, {"cpu": "CPU", "nvme": "NVMe", None: ""}
    method, usual = training.experts and training.experts.method, Optimizer().rule
    # fp32 skips no step that overflows.
    in_fp32 = {"precision": Precision(communication=precision.communication)}
    parts: Sequence[tuple[object, str, dict[str, Any] | None]] = (
        (method == "layer", "DeepSpeed's MoE layer", None),
        (method == "autoep", "AutoEP", {"experts": None}),
        (training.tensor_ranks, "AutoTP", {"tensor_ranks": 0}),
        (training.loop == "trainer", "the Trainer", {"loop": "deepspeed"}),
        (training.loop == "accelerate", "Accelerate", {"loop": "deepspeed"}),
        (spec.rule != usual, f"the {spec.rule} optimizer", {"optimizer": spec.replace(rule=usual, unstated=())}),
        (
            spec.rule == usual and spec.source != "torch",
            "DeepSpeed's optimizer",
            {"optimizer": spec.replace(source="torch")},
        ),
        (training.compiles and not training.sequence, "compiling", {"compiler": None}),
        (training.resume, "resuming from a checkpoint", {"resume": None}),
        (training.pipeline, "a pipeline", {"pipeline": False}),
        (training.schedule, "the learning-rate schedule", {"schedule": None}),
        (training.clipping, "clipping", {"clipping": 0.0}),
        (training.zero_init, "zero.Init", {"zero_init": False}),
        (place := places[training.offload_parameters], f"{place} offload of parameters", {"offload_parameters": None}),
        (place := places[training.offload_optimizer], f"{place} offload", {"offload_optimizer": None}),
        (training.accumulation > 1, "accumulation", {"accumulation": 1}),
        *(
            (value := getattr(precision, field), f"{key} {value}", {"precision": precision.replace(**{field: None})})
            for field, key in (("communication", "communication_data_type"), ("accumulation", "grad_accum_dtype"))
        ),
        (
            precision.compute != "fp32",
            f"{precision.autocast} autocast" if precision.autocast else precision.weights,
            None if training.has("overflow", "overflowing-step") else in_fp32,
        ),
        # One down at a time, so that what is left is the lowest stage that fails.
        (training.stage, f"stage {training.stage}", {"stage": training.stage - 1}),
    )
    return ((name, changes) for present, name, changes in parts if present)


def _without(training: Training, **changes: Any) -> Training | None:
    rest = training.replace(**changes)
    try:
        bare = deepspeed_config(rest.replace(settings={}), 1)
    except UsageError:
        return None
    gone = {section for section in _SECTIONS if section not in bare and section not in bare["zero_optimization"]}
    # A setting that is needed keeps its section, and so the trait that the section belongs to.
    return None if any(gone.intersection(key.split(".")[:-1]) for key in rest.settings) else rest
