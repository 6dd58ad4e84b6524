"""What stands in for `"auto"`, which the Trainer fills from arguments that the config does not hold."""

from typing import Any

from dsparity.configs.keys import AUTO, KINDS, ZERO

#: The Trainer's defaults, except where its default would leave a path untried: accumulation, decay and warm-up.
VALUES: dict[str, Any] = {
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 1.0,
    "optimizer.params.lr": 5e-5,
    "optimizer.params.betas": [0.9, 0.999],
    "optimizer.params.eps": 1e-8,
    "optimizer.params.weight_decay": 0.01,
    "scheduler.params.warmup_min_lr": 0,
    "scheduler.params.warmup_num_steps": 100,
    "scheduler.params.total_num_steps": 1000,
    f"{ZERO}.stage": 2,
    f"{ZERO}.offload_optimizer.device": "none",
    f"{ZERO}.offload_param.device": "none",
}


def resolve(flat: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """A value for each key that is "auto", and None for one that is derived or left to DeepSpeed's default.

    `arguments` are the user's `TrainingArguments`, by the keys that they fill.
    """
    autos = [key for key, value in flat.items() if value == AUTO]
    rate = flat.get("optimizer.params.lr", AUTO)
    bf16 = flat.get("bf16.enabled") is True or ("bf16.enabled" in autos and flat.get("fp16.enabled") is not True)
    values = VALUES | {
        "bf16.enabled": bf16,
        "fp16.enabled": not bf16,
        "scheduler.params.warmup_max_lr": VALUES["optimizer.params.lr"] if rate == AUTO else rate,
    }
    return {key: (values | arguments).get(key) for key in autos if key in KINDS}
