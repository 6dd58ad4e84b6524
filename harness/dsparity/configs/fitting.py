"""A user's config as a scenario: what decides the arithmetic is kept, and what suits only their cluster is scaled."""

from dataclasses import dataclass
from typing import Any

from dsparity.catalogue.parts import GENTLE_ADAM, MODELS, WIDE_MODELS
from dsparity.configs import keys, recipe
from dsparity.configs.draft import NOT_JUDGED, Draft
from dsparity.configs.given import Given, naming
from dsparity.configs.keys import ZERO
from dsparity.features.registry import deepspeed_config
from dsparity.optimizers.registry import algorithm_of
from dsparity.schemas.check import Adjustment
from dsparity.schemas.errors import UsageError
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Model, Offload, Optimizer, Precision, Training
from dsparity.schemas.user_models import UserModel

#: DeepSpeed's default since 0.19.3. Before that it was 0.
CLIPPING = 1.0

_MOST_ROWS, _MOST_ACCUMULATION = 4, 8
_LARGE = 10**7
#: A smaller update would be lost in the rounding of a bf16 master weight.
_BOLD_RATE = 2e-2
#: SGD multiplies its rate by the gradient, where the others take a step of about the rate itself.
_SGD_RATE = 0.1
#: DeepSpeed swaps no shard smaller than a block, nor any under this.
_BLOCK_BYTES = 2**20
_SCALED = "scaled to the model, so that it still fills"


@dataclass(frozen=True)
class Fitted:
    scenario: Scenario
    adjustments: tuple[Adjustment, ...]


def swaps(given: Given) -> bool:
    return "nvme" in (given.values.get(f"{ZERO}.offload_{part}.device") for part in ("optimizer", "param"))


def fit(
    given: Given,
    scenario_id: str,
    model: UserModel | None,
    *,
    clipping: float = CLIPPING,
    ranks: int = 2,
    gpu: bool = False,
) -> Fitted:
    """`clipping` is DeepSpeed's default. With `gpu`, quantized communication runs too."""
    draft = Draft(given)
    with naming(given.name):
        training = _training(draft, model, clipping, gpu)
    config = deepspeed_config(training, ranks)
    if "train_batch_size" in (*given.values, *given.autos):  # DeepSpeed works it out
        config["train_batch_size"] = training.model.batch * training.accumulation * ranks
    adjustments = [*draft.adjustments(config)]
    if training.optimizer.source == "torch":
        why = f"the config has none, so one is passed in, with lr {training.optimizer.lr:g}"
        adjustments.append(Adjustment(key="optimizer", used="torch.optim.AdamW", why=why))
    if model is None:
        why = "a fault that needs them in the graph will not show: --model keeps them"
        adjustments.append(Adjustment(key="model logits", used="detached", why=why))
    left_out = dict(given.launch.left_out) if given.launch else {}
    if given.launch and given.launch.zero_init and training.stage == 3 and not training.zero_init:
        why = "your model is built whole, and partitioned by the engine"
        adjustments.append(Adjustment(key="deepspeed_config.zero3_init_flag", given=True, used=False, why=why))
    adjustments += [Adjustment(key=key, given=value, why=NOT_JUDGED) for key, value in left_out.items()]
    names = ", ".join(f"`{key}`" for key in (*draft.not_judged, *left_out))
    scenario = Scenario(
        id=scenario_id,
        description=_describe(given, training),
        workload=training,
        quick=True,
        large=training.model.parameters > _LARGE,
        caveat=f"not judged, since the run had to leave it out: {names}; all else is within every bound"
        if names
        else None,
    )
    return Fitted(scenario, tuple(adjustments))


def _training(draft: Draft, own: UserModel | None, clipping: float, gpu: bool) -> Training:
    stage = draft.take(f"{ZERO}.stage", 0)
    offload_optimizer, offload_parameters = _offload(draft, "optimizer", stage), _offload(draft, "param", stage)
    rows, accumulation = _batch(draft, own)
    model = own or (WIDE_MODELS if swaps(draft.given) else MODELS)["llama"].replace(detached=True)
    precision = recipe.precision(draft)
    optimizer = recipe.optimizer(draft, offload_optimizer is not None)
    schedule = recipe.schedule(draft, optimizer.lr)
    optimizer, schedule = recipe.quickened(draft, optimizer, schedule, _least_rate(model, precision, optimizer, stage))
    clipping = draft.take("gradient_clipping", clipping, "not set, so DeepSpeed's default")
    lossy = [key for key in keys.LOSSY if gpu and draft.left.get(key)]
    launch = draft.given.launch
    training = Training(
        model=model.replace(batch=rows),
        stage=stage,
        precision=precision,
        optimizer=optimizer,
        zero_init=bool(launch and launch.zero_init) and stage == 3 and own is None,
        offload_optimizer=offload_optimizer,
        offload_parameters=offload_parameters,
        accumulation=accumulation,
        clipping=clipping,
        schedule=schedule,
    )
    if schedule:
        training = training.replace(steps=recipe.SCHEDULED_STEPS)
    _sizes(draft, training)
    draft.settings |= {key: draft.take(key) for key in [*draft.left] if key in keys.PASSED or key in lossy}
    _settle_the_rest(draft)
    made = keys.flatten(deepspeed_config(training, 1))
    return training.replace(settings={key: value for key, value in draft.settings.items() if made.get(key) != value})


def _offload(draft: Draft, part: str, stage: int) -> Offload | None:
    section = f"{ZERO}.offload_{part}"
    older = f"{ZERO}.cpu_offload{'_param' if part == 'param' else ''}"
    on_cpu = draft.take(older, why=f"now written `{section}.device`")
    device = draft.take(f"{section}.device", "cpu" if on_cpu else "none")
    if device == "none":
        draft.drop(f"{section}.", "nothing is offloaded")
        return None
    if stage < (3 if part == "param" or device == "nvme" else 1):
        raise UsageError(f'DeepSpeed would ignore `{section}.device`: "{device}" does not act at stage {stage}')
    if device == "nvme":
        draft.take(f"{section}.nvme_path", why="a check swaps to a folder of its own, in dsparity's cache")
    draft.take(f"{section}.nvme_path")
    return device


def _batch(draft: Draft, own: UserModel | None) -> tuple[int, int]:
    """The rows of a micro-batch, and the micro-batches of a step."""
    total = draft.take("train_batch_size", why="follows from the micro-batch, the accumulation and the ranks here")
    fixed = own is not None and own.source.kind == "file"
    why = "your function's batches have this size" if fixed else "kept small"
    rows = draft.take("train_micro_batch_size_per_gpu", why=why)
    steps = draft.take("gradient_accumulation_steps")
    stated = {"train_micro_batch_size_per_gpu", "gradient_accumulation_steps"}.isdisjoint(draft.given.autos)
    if total and stated and total % ((rows or 1) * (steps or 1)):
        raise UsageError(
            f"`train_batch_size` is {total}, but must be {(rows or 1) * (steps or 1)} times the number of GPUs"
        )
    if steps is None and total and rows:
        gpus = (draft.given.launch and draft.given.launch.gpus) or 2
        steps = max(total // (rows * gpus), 1)
        draft.explain(
            "gradient_accumulation_steps", f"as `train_batch_size` on {gpus} GPUs, up to {_MOST_ACCUMULATION}"
        )
    elif steps:
        draft.explain("gradient_accumulation_steps", "more micro-batches would try nothing new")
    return own.batch if own and fixed else min(rows or 2, _MOST_ROWS), min(steps or 1, _MOST_ACCUMULATION)


def _least_rate(model: Model, precision: Precision, optimizer: Optimizer, stage: int) -> float:
    """A rate whose updates the master weights can show, and that does not wreck the model."""
    if not algorithm_of(optimizer).normalises:
        return _SGD_RATE
    if precision.masters == "bf16" or (stage == 0 and precision.weights == "bf16"):
        return _BOLD_RATE
    return GENTLE_ADAM.lr if model.parameters > _LARGE else Optimizer().lr


def _sizes(draft: Draft, bare: Training) -> None:
    model, stage = bare.model, bare.stage
    if stage < 3:
        draft.drop(f"{ZERO}.stage3_", "it acts only at stage 3")
    sizes = {key: draft.take(key, why=_SCALED) for key in keys.SCALED if stage == 3 or "stage3_" not in key}
    for key in sizes.keys() - keys.flatten(deepspeed_config(bare, 1)).keys():
        draft.explain(key, "it would make no difference to a model of this size")
    # By default a model's norms and biases are small enough to stay gathered, and its matrices are not.
    threshold = f"{ZERO}.stage3_param_persistence_threshold"
    if stage == 3 and sizes[threshold] != 0:
        draft.settings[threshold] = min(sizes[threshold] or model.parameters, model.parameters // 200, 10**5)
        draft.explain(threshold, "scaled to the model, so that only small tensors stay gathered")
    if stage == 3 and sizes[f"{ZERO}.sub_group_size"] and not swaps(draft.given):
        draft.settings[f"{ZERO}.sub_group_size"] = min(sizes[f"{ZERO}.sub_group_size"], model.parameters // 4)
        draft.explain(f"{ZERO}.sub_group_size", _SCALED)
    if not swaps(draft.given):
        draft.drop("aio.", "nothing is swapped")
    elif block := draft.take("aio.block_size", why=_SCALED):
        draft.settings["aio.block_size"] = min(block, _BLOCK_BYTES)


def _settle_the_rest(draft: Draft) -> None:
    for key, value in list(draft.left.items()):
        if key in keys.DROPPED:
            draft.take(key, why=keys.DROPPED[key])
        elif _is_off(key, value):
            draft.take(key, why="it is off")
        else:
            draft.leave_out(key, "not judged: it needs a GPU" if key in keys.LOSSY else NOT_JUDGED)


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
    parts += [training.optimizer.rule, *([training.schedule.type] if training.schedule else [])]
    name = model.source.name if isinstance(model, UserModel) else "a small Llama"
    return f"{given.name}: {', '.join(parts)}; {name} with {model.parameters:,} parameters"
