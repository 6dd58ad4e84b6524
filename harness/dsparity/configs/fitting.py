"""A user's config as a scenario: what decides the arithmetic is kept, and what suits only their cluster is scaled."""

import dataclasses
import importlib.util
import math
from dataclasses import dataclass
from typing import Any

from dsparity.catalogue.parts import HIGH_RATE_ADAM, LOW_RATE_ADAM, MODELS, WIDE_MODELS
from dsparity.configs import keys, observers, recipe, scaling, schedules
from dsparity.configs.draft import NOT_JUDGED, Draft
from dsparity.configs.given import Given
from dsparity.configs.keys import ZERO
from dsparity.configs.reading import naming
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.check import Adjustment
from dsparity.schemas.models import Llama
from dsparity.schemas.scenario import Device, Scenario
from dsparity.schemas.training import Model, Offload, Optimizer, Precision, Training
from dsparity.schemas.user_models import Architecture, UserModel
from dsparity.training.features.precision import overflow
from dsparity.training.features.registry import FEATURES, Features, deepspeed_config

#: DeepSpeed's default since 0.19.3. Before that it was 0.
CLIPPING = 1.0
#: By the names that users give them, the loops of `Training`.
LOOPS = {"engine": "deepspeed", "accelerate": "accelerate", "trainer": "trainer"}

_LARGE = 10**7
#: SGD multiplies its rate by the gradient, where the others take a step of about the rate itself.
_SGD_RATE = 0.1
#: By section, the key without which the rest of it does nothing.
_SWITCHES = {"compile": "deepcompile", "tensor_parallel": "autotp_size", "expert_parallel": "enabled"}


@dataclass(frozen=True)
class Fitted:
    scenario: Scenario
    adjustments: tuple[Adjustment, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Conditions:
    """What decides a scenario, beside the config and the model."""

    #: A key of `LOOPS`. None goes by the config.
    loop: str | None = None
    #: DeepSpeed's default.
    clipping: float = CLIPPING
    ranks: int = 2
    #: The most able one that it may run on.
    device: Device = "cpu"


def swaps(given: Given) -> bool:
    devices = (given.values.get(f"{ZERO}.offload_{part}.device") for part in ("optimizer", "param"))
    return given.values.get(f"{ZERO}.stage") == 3 and "nvme" in devices


def fit(given: Given, scenario_id: str, model: UserModel | None, conditions: Conditions | None = None) -> Fitted:
    draft, conditions = Draft(given), conditions or Conditions()
    with naming(given.name):
        training, ranks = _training(draft, model, conditions)
        mesh = Features(training).mesh
        on_a_cpu = _training(Draft(given), model, dataclasses.replace(conditions, device="cpu"))[0]
    if (replica_ranks := mesh.replica_ranks) > 1:  # with data parallelism beside it, as the user's run has
        ranks = max(conditions.ranks // replica_ranks, 2) * replica_ranks
    if (ranks or conditions.ranks) % mesh.model_ranks:
        ranks = math.ceil((ranks or conditions.ranks) / mesh.model_ranks) * mesh.model_ranks
    config = deepspeed_config(training, ranks or conditions.ranks)
    if "train_batch_size" in (*given.values, *given.autos):  # DeepSpeed works it out
        config["train_batch_size"] = (
            training.model.batch * training.accumulation * (ranks or conditions.ranks) // replica_ranks
        )
    left_out = (given.launch.left_out if given.launch else {}) | given.arguments.left_out
    adjustments = [*draft.adjustments(config), *_assumed(given, training, conditions)]
    adjustments += [Adjustment(key=key, given=value, why=NOT_JUDGED) for key, value in left_out.items()]
    names = ", ".join([*(f"`{key}`" for key in (*draft.not_judged, *left_out)), *_unreached(model)])
    caveat = f"not judged, since the run had to leave it out: {names}; all else is within every bound"
    scenario = Scenario(
        id=scenario_id,
        description=_describe(given, training),
        workload=training,
        ranks=ranks,
        quick=True,
        gpu_branches=on_a_cpu != training,
        large=training.model.parameters > _LARGE,
        caveat=caveat if names else None,
    )
    return Fitted(scenario, tuple(adjustments), tuple(draft.warnings))


def _unreached(model: UserModel | None) -> list[str]:
    source = model.source if model else None
    is_blind = isinstance(source, Architecture) and source.task == "vision-language" and not source.image_layout
    return ["the vision tower (give --model a function that brings its images)"] if is_blind else []


def _training(draft: Draft, own: UserModel | None, conditions: Conditions) -> tuple[Training, int | None]:
    """With the number of ranks, where it needs one of its own."""
    given, stage = draft.given, draft.take(f"{ZERO}.stage", 0)
    offload_optimizer, offload_parameters = _offload(draft, "optimizer", stage), _offload(draft, "param", stage)
    rows, accumulation = scaling.batch(draft, own)
    model = own or (WIDE_MODELS if swaps(given) else MODELS)["llama"]
    fields: dict[str, Any] = {"model": model.replace(batch=rows), "precision": recipe.precision(draft), "settings": {}}
    if given.launch and given.launch.sequence_ranks > 1:
        draft.left["sequence_parallel_size"] = given.launch.sequence_ranks
    draft.explain("sequence_parallel_size", "two ranks share a sequence")
    draft.explain("tensor_parallel.autotp_size", "two ranks divide the model")
    draft.explain("expert_parallel.autoep_size", "two ranks divide the experts")
    for section, switch in _SWITCHES.items():
        if given.values.get(f"{section}.{switch}") in (None, 0, keys.OFF[f"{section}.{switch}"]):
            draft.drop(f"{section}.", "it is off")
    for feature in FEATURES:
        feature.adopt(draft.left, fields, conditions.device != "cpu")
    draft.settings |= fields.pop("settings")
    loop = _loop(given, conditions, fields)
    optimizer = recipe.optimizer(draft, offload_optimizer is not None, loop)
    schedule = schedules.schedule(draft, optimizer.lr)
    if loop == "trainer" and "scheduler.type" not in given.values:
        schedule = schedules.trainers_own(draft)
    least = _least_rate(model, fields["precision"], optimizer, stage)
    optimizer, schedule = schedules.raise_rates(draft, optimizer, schedule, least)
    if given.arguments.reentrant is not None:
        option = "reentrant-checkpointing" if given.arguments.reentrant else "checkpointing"
        fields["model"] = fields["model"].replace(options=(option,))
    training = Training(
        **fields,
        loop=loop,
        stage=stage,
        optimizer=optimizer,
        zero_init=_wants_zero_init(given, loop) and stage == 3 and own is None,
        offload_optimizer=offload_optimizer,
        offload_parameters=offload_parameters,
        accumulation=accumulation,
        clipping=draft.take("gradient_clipping", conditions.clipping, "not set, so DeepSpeed's default"),
        schedule=schedule,
    )
    training = training.replace(
        steps=schedules.STEPS if schedule else training.steps,
        loop_options=training.loop_options + _loop_options(training),
    )
    if _can_overflow(draft, training):
        options = (*training.loop_options, "overflowing-step")
        training = training.replace(loop_options=options, steps=max(training.steps, overflow.STEPS))
    for feature in FEATURES:
        training = feature.adapt(draft.left, training, draft.explain)
    scaling.sizes(draft, training)
    _drop_the_idle(draft, training)
    observers.keep(draft)
    ranks = _pass_on(draft, conditions.device)
    _settle_the_rest(draft)
    made = keys.flatten(deepspeed_config(training, Features(training).mesh.replica_ranks))
    settings = {key: value for key, value in draft.settings.items() if made.get(key) != value}
    return training.replace(settings=settings), ranks


def _loop(given: Given, conditions: Conditions, fields: dict[str, Any]) -> str:
    """The one that such a config is written for, where that can run this training."""
    if conditions.loop:
        return LOOPS[conditions.loop]
    model = fields["model"]
    able = isinstance(model, Llama) or model.takes_labels
    engine_only = any(fields.get(name) for name in ("sequence", "compiler", "tensor_ranks", "experts"))
    if engine_only or f"{ZERO}.zenflow" in given.values or not importlib.util.find_spec("accelerate"):
        return "deepspeed"
    if able and (given.arguments.file or (given.autos and (given.launch is None or given.launch.file))):
        return "trainer"
    return "accelerate" if given.launch else "deepspeed"


def _wants_zero_init(given: Given, loop: str) -> bool:
    return given.launch.zero_init if given.launch else loop == "trainer"


def _loop_options(training: Training) -> tuple[str, ...]:
    """What real data and loops bring. A function's batches are the user's own, and are left as they are."""
    model, options = training.model, []
    source = model.source if isinstance(model, UserModel) else None
    if not training.sequence and (source is None or (isinstance(source, Architecture) and source.task == "causal")):
        options += ["masked-step"] if training.loop == "deepspeed" else ["uneven-labels", "masked-step"]
    if training.loop != "deepspeed":
        options += ["evaluation", "short-accumulation"] if training.accumulation > 1 else ["evaluation"]
    return tuple(options)


def _can_overflow(draft: Draft, training: Training) -> bool:
    """DeepSpeed stops at an overflow once the scale is at its least. The hook that plants one would break a graph."""
    room = 2**training.precision.loss_scale_power > draft.left.get("fp16.min_loss_scale", 1)
    is_zenflow = f"{ZERO}.zenflow" in draft.given.values
    return training.precision.is_scaled and room and not (training.compiles or is_zenflow)


def _assumed(given: Given, training: Training, conditions: Conditions) -> list[Adjustment]:
    """What the config does not say."""
    loop = next(name for name, stored in LOOPS.items() if stored == training.loop)
    why = "as asked" if conditions.loop else "it suits this config and model; --loop chooses another"
    found = [Adjustment(key="loop", used=loop, why=why)]
    if training.optimizer.source == "torch":
        why = f"the config has none, so one is passed in, with lr {training.optimizer.lr:g}"
        found.append(Adjustment(key="optimizer", used="torch.optim.AdamW", why=why))
    if training.schedule and training.schedule.type == "transformers":
        found.append(Adjustment(key="scheduler", used=training.schedule.params, why="the Trainer's own, shortened"))
    if _wants_zero_init(given, training.loop) and training.stage == 3 and not training.zero_init:
        why = "your model is built whole, and partitioned by the engine"
        key = "deepspeed_config.zero3_init_flag" if given.launch else "zero.Init"
        found.append(Adjustment(key=key, given=True, used=False, why=why))
    return found


def _offload(draft: Draft, part: str, stage: int) -> Offload | None:
    section = f"{ZERO}.offload_{part}"
    older = f"{ZERO}.cpu_offload{'_param' if part == 'param' else ''}"
    on_cpu = draft.take(older, why=f"now written `{section}.device`")
    device = draft.take(f"{section}.device", "cpu" if on_cpu else "none")
    if device == "none":
        draft.drop(f"{section}.", "nothing is offloaded")
        return None
    if stage < (3 if part == "param" else 1):
        draft.left[f"{section}.device"] = device
        draft.ignore(f"{section}.", f"it does not act at stage {stage}")
        return None
    if device == "nvme" and stage < 3:
        draft.warnings.append(
            f'at stage {stage}, `{section}.device` "nvme" offloads to the CPU, and nothing is swapped'
        )
        draft.settings[f"{section}.device"] = device
        device = "cpu"
    if device == "nvme":
        draft.take(f"{section}.nvme_path", why="a check swaps to a folder of its own, in dsparity's cache")
    draft.take(f"{section}.nvme_path")
    return device


def _least_rate(model: Model, precision: Precision, optimizer: Optimizer, stage: int) -> float:
    """A rate whose updates the master weights can show, and that does not wreck the model."""
    if not algorithm_of(optimizer).normalises or optimizer.name in ("SGD", "ASGD", "Adadelta"):
        return _SGD_RATE
    if precision.masters == "bf16" or (stage == 0 and precision.weights == "bf16"):
        return HIGH_RATE_ADAM.lr
    return LOW_RATE_ADAM.lr if model.parameters > _LARGE else Optimizer().lr


def _drop_the_idle(draft: Draft, training: Training) -> None:
    """The keys that act only beside something that this training lacks."""
    pipeline, left = draft.left.get("pipeline"), draft.left
    if isinstance(pipeline, dict) and pipeline.get("stages", 1) in (0, 1, keys.AUTO):
        draft.take("pipeline", why="it acts only on a model that is divided into stages")
    for section in ("hybrid_engine", "data_efficiency"):
        if isinstance(left.get(section), dict) and "enabled" not in left[section]:
            draft.take(section, why="it is off")
    of_stage_3 = tuple(f"{ZERO}.{name}" for name in ("zero_quantized_", "leaf_module", "pipeline_loading_checkpoint"))
    for key in [key for key, value in left.items() if value and key.startswith(of_stage_3) and training.stage < 3]:
        draft.ignore(key, "it acts only at stage 3")
    if training.experts is None:
        draft.take("use_data_before_expert_parallelism", why="there are no experts to divide")
    if not draft.given.values.get(f"{ZERO}.offload_optimizer.super_offload"):
        draft.take(f"{ZERO}.offload_optimizer.cpuadam_cores_perc", why="it acts only under SuperOffload")


def _pass_on(draft: Draft, device: Device) -> int | None:
    """The keys that must not change the result. Gives the number of ranks that one of them needs."""
    ranks = None
    for key, value in list(draft.left.items()):
        trait = keys.OF_TRAITS.get(key)
        if key in keys.DROPPED or (key in keys.OFF and value == keys.OFF[key]):
            continue
        if key in keys.PASSED:
            draft.settings[key] = draft.take(key)
        elif trait and trait.runs_on(device):
            own = trait.change["settings"]
            sized = type(own[key]) is int  # a number of ranks or of elements
            draft.take(key, why=scaling.SCALED)
            draft.settings = own | draft.settings | {key: own[key] if sized else value}
            ranks = ranks or trait.ranks
    return ranks


def _settle_the_rest(draft: Draft) -> None:
    for key, value in list(draft.left.items()):
        if key in keys.DROPPED:
            draft.take(key, why=keys.DROPPED[key])
        elif _is_off(key, value):
            draft.take(key, why="it is off")
        else:
            needs_gpu = key in keys.OF_TRAITS or key == "compile.deepcompile"
            draft.leave_out(key, "not judged: it needs a GPU" if needs_gpu else NOT_JUDGED)


def _is_off(key: str, value: Any) -> bool:
    if key in keys.OFF:
        return value == keys.OFF[key]
    return isinstance(value, dict) and value.get("enabled") is False


def _describe(given: Given, training: Training) -> str:
    precision, model = training.precision, training.model
    parts = [f"stage {training.stage}", f"{precision.autocast} autocast" if precision.autocast else precision.weights]
    for what, device in (("optimizer", training.offload_optimizer), ("parameters", training.offload_parameters)):
        parts += [f"{what} on {'NVMe' if device == 'nvme' else 'the CPU'}"] if device else []
    parts += [f"{training.accumulation} accumulation steps"] if training.accumulation > 1 else []
    parts += [f"clipping at {training.clipping:g}"] if training.clipping else []
    parts += [
        training.optimizer.name or training.optimizer.rule,
        *([training.schedule.type] if training.schedule else []),
    ]
    name = model.source.name if isinstance(model, UserModel) else "a small Llama"
    return f"{given.name}: {', '.join(parts)}; {name} with {model.parameters:,} parameters"
