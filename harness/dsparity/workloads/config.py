"""The DeepSpeed config of a training. Imports no torch."""

import copy
import functools
import json
from typing import Any

from dsparity.records.training import Offload, Precision, Training

_TORCH_NAMES = {"bf16": "bfloat16", "fp16": "float16"}
_OPTIMIZER_NAMES = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD", "lion": "Lion"}

#: Under the job's folder.
SWAP_FOLDER = "swap"


def deepspeed_config(training: Training, ranks: int) -> dict[str, Any]:
    config: dict[str, Any] = {
        "train_micro_batch_size_per_gpu": training.model.batch,
        "gradient_accumulation_steps": training.accumulation,
        "gradient_clipping": training.clipping,  # even at 0, since the default differs between versions
        "steps_per_print": 10**9,
        "zero_optimization": _zero(training),
        **_precision(training.precision),
        **_optimizer(training),
    }
    if training.schedule and training.schedule.type != "StepLR":
        config["scheduler"] = training.schedule.model_dump()
    if "unmanaged-accumulation" in training.habits:
        config["managed_gradient_accumulation"] = False
    method = training.sequence.method if training.sequence else None
    if training.compiler == "deepcompile":
        config["compile"] = {"deepcompile": True}
        if training.deepcompile_offload:
            config["compile"][training.deepcompile_offload] = True
        if method == "autosp":
            config["compile"]["passes"] = ["autosp"]
    mesh = training.sequence is not None and training.sequence.mesh
    if mesh or method in ("ulysses-hf", "autosp"):
        config["sequence_parallel_size"] = training.sequence_ranks
    if mesh:
        config["data_parallel_size"] = ranks // training.sequence_ranks
    for key, value in training.settings.items():
        *path, leaf = key.split(".")
        functools.reduce(lambda section, name: section.setdefault(name, {}), path, config)[leaf] = copy.deepcopy(value)
    return config


def _optimizer(training: Training) -> dict[str, Any]:
    spec = training.optimizer
    config: dict[str, Any] = {}
    if spec.source == "deepspeed":
        params = json.loads(json.dumps(spec.arguments)) | ({"adam_w_mode": False} if spec.rule == "adam" else {})
        config["optimizer"] = {"type": _OPTIMIZER_NAMES[spec.rule], "params": params}
    if training.offload_optimizer and (spec.source == "torch" or spec.rule == "sgd"):
        config["zero_force_ds_cpu_optimizer"] = False
    if spec.rule in ("sgd", "lion"):
        config["zero_allow_untested_optimizer"] = True
    return config


def _zero(training: Training) -> dict[str, Any]:
    # The defaults suit billions of parameters: they would take gigabytes here, and never partition a small model.
    count = training.model.parameters
    bucket = count // 4 // 64 * 64
    zero: dict[str, Any] = {
        "stage": training.stage,
        "reduce_bucket_size": bucket,
        "allgather_bucket_size": count // 2 * 2,
    }
    if training.stage == 3:
        zero |= {
            "stage3_prefetch_bucket_size": bucket,
            "stage3_param_persistence_threshold": 0,
            "stage3_max_live_parameters": 2 * bucket,
            "stage3_max_reuse_distance": 0,
        }
        if "export" in training.habits:
            zero["stage3_gather_16bit_weights_on_model_save"] = True
    if training.offload_optimizer:
        zero["offload_optimizer"] = _offload(training.offload_optimizer)
    if training.offload_parameters:
        zero["offload_param"] = _offload(training.offload_parameters)
    if training.offload_parameters == "nvme":
        zero["offload_param"] |= {"buffer_size": 2 * count // 1024 * 1024, "buffer_count": 8, "max_in_cpu": 0}
    return zero


def _offload(device: Offload) -> dict[str, Any]:
    return {"device": device, "pin_memory": True} | ({"nvme_path": SWAP_FOLDER} if device == "nvme" else {})


def _precision(precision: Precision) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if precision.weights != "fp32":
        section: dict[str, Any] = {"enabled": True}
        if precision.weights == "fp16":
            section |= {"loss_scale": 0, "initial_scale_power": precision.loss_scale_power}
        if precision.masters != "fp32":
            section[f"{precision.masters}_master_weights_and_grads"] = True
        if precision.moments != "fp32":
            section[f"{precision.moments}_optimizer_states"] = True
        config[precision.weights] = section
    if precision.autocast:
        config["torch_autocast"] = {"enabled": True, "dtype": _TORCH_NAMES[precision.autocast]}
    if precision.wire:
        config["communication_data_type"] = precision.wire
    if precision.accumulation:
        config["data_types"] = {"grad_accum_dtype": precision.accumulation}
    return config
