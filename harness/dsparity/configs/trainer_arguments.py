"""A user's `TrainingArguments`, from the JSON or YAML that `to_json_string` or their framework writes."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsparity.configs import keys, reading
from dsparity.schemas.errors import UsageError

#: By argument: its type, the Trainer's default, and the keys of DeepSpeed's config that it fills.
_FILLING: dict[str, tuple[keys.Kind, Any, tuple[str, ...]]] = {
    "per_device_train_batch_size": (keys.COUNT, 8, ("train_micro_batch_size_per_gpu",)),
    "gradient_accumulation_steps": (keys.COUNT, 1, ("gradient_accumulation_steps",)),
    "max_grad_norm": (keys.NUMBER, 1.0, ("gradient_clipping",)),
    "learning_rate": (keys.NUMBER, 5e-5, ("optimizer.params.lr", "scheduler.params.warmup_max_lr")),
    "adam_epsilon": (keys.NUMBER, 1e-8, ("optimizer.params.eps",)),
    "weight_decay": (keys.NUMBER, 0.0, ("optimizer.params.weight_decay",)),
    "bf16": (keys.FLAG, False, ("bf16.enabled",)),
    "fp16": (keys.FLAG, False, ("fp16.enabled",)),
}
#: These need no more than a warm-up and a length.
_SCHEDULES = (
    "linear",
    "cosine",
    "cosine_with_restarts",
    "polynomial",
    "constant",
    "constant_with_warmup",
    "inverse_sqrt",
)
#: Arguments that change the arithmetic and that a check does not follow, each with the values that it does follow.
_FOLLOWED_ONLY_AS: dict[str, tuple[Any, ...]] = {
    "optim": ("adamw_torch", "adamw_torch_fused"),
    "lr_scheduler_type": _SCHEDULES,
    "lr_scheduler_kwargs": ({},),
    "label_smoothing_factor": (0,),
    "neftune_noise_alpha": (0,),
    "use_liger_kernel": (False,),
    "torch_compile": (False,),
    "average_tokens_across_devices": (True,),
}
_TOTAL_STEPS = 1000


@dataclass(frozen=True)
class TrainerArguments:
    file: Path | None = None
    #: By the dotted keys of DeepSpeed's config. Empty where the user gave no arguments.
    filling: dict[str, Any] = field(default_factory=dict)
    #: The schedule of a config that has none.
    schedule: str = "linear"
    #: None, or whether gradient checkpointing is of the re-entrant kind.
    reentrant: bool | None = None
    left_out: dict[str, Any] = field(default_factory=dict)

    def require_match(self, flat: dict[str, Any]) -> None:
        for key, value in self.filling.items():
            if flat.get(key, keys.AUTO) not in (keys.AUTO, value) and not key.endswith("_num_steps"):
                raise UsageError(
                    f"the Trainer refuses it: `{key}` is {reading.shown(flat[key])}, "
                    f"but its arguments give {reading.shown(value)}"
                )


def read(file: Path) -> TrainerArguments:
    given = {name: value for name, value in reading.read(file).items() if value is not None}

    def get(name: str, kind: keys.Kind, default: Any) -> Any:
        return kind.of(f"{name}` in `{file.name}", given.get(name, default))

    filling = {key: get(name, kind, usual) for name, (kind, usual, filled) in _FILLING.items() for key in filled}
    filling["optimizer.params.betas"] = [get("adam_beta1", keys.SHARE, 0.9), get("adam_beta2", keys.SHARE, 0.999)]
    total = get("max_steps", keys.COUNT, 1) if given.get("max_steps", -1) != -1 else _TOTAL_STEPS
    warm_up = get("warmup_steps", keys.NUMBER, 0) or get("warmup_ratio", keys.NUMBER, 0)
    filling["scheduler.params.total_num_steps"] = total
    filling["scheduler.params.warmup_num_steps"] = int(warm_up) if warm_up >= 1 else math.ceil(warm_up * total)
    left_out = {name: given[name] for name, ways in _FOLLOWED_ONLY_AS.items() if given.get(name, ways[0]) not in ways}
    options = given.get("gradient_checkpointing_kwargs")
    reentrant = isinstance(options, dict) and bool(options.get("use_reentrant"))
    return TrainerArguments(
        file=file.absolute(),
        filling=filling,
        schedule="linear" if "lr_scheduler_type" in left_out else given.get("lr_scheduler_type", "linear"),
        reentrant=reentrant if get("gradient_checkpointing", keys.FLAG, False) else None,
        left_out=left_out,
    )
