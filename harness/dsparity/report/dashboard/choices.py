"""What a scenario trains with, in the terms by which a visitor says what they train with."""

from collections.abc import Iterator
from typing import Any

from dsparity.catalogue.traits import TRAITS
from dsparity.schemas.record import Record

#: What most trainings choose among, in the order in which it is offered. The rest goes by its trait's words.
USUAL = {
    "accumulation": "gradient accumulation",
    "clipping": "gradient clipping",
    "schedule": "a learning-rate schedule",
    "checkpointing": "activation checkpointing",
    "frozen": "frozen weights",
    "tied": "tied weights",
    "groups": "parameter groups",
    "zero-init": "zero.Init",
    "autocast": "torch_autocast",
    "optimizer-cpu": "the optimizer on the CPU",
    "parameters-cpu": "parameters on the CPU",
    "optimizer-nvme": "the optimizer on NVMe",
    "parameters-nvme": "parameters on NVMe",
    "resume": "resuming",
    "universal": "universal checkpoints",
    "export": "exporting the weights",
    "trainer": "the Hugging Face Trainer",
    "accelerate": "Accelerate",
    "torch": "torch.compile",
    "deepcompile": "DeepCompile",
    "ulysses": "Ulysses",
    "ulysses-hf": "Ulysses for Hugging Face",
    "autosp": "AutoSP",
    "autotp": "AutoTP",
    "experts": "a mixture of experts",
    "pipeline": "a pipeline",
    "muon": "Muon",
}
#: What ticking one of those sets in DeepSpeed's config.
_CONFIGS: dict[str, dict[str, Any]] = {
    "accumulation": {"gradient_accumulation_steps": 2},
    "clipping": {"gradient_clipping": 1},
    "schedule": {"scheduler.type": "WarmupLR"},
    "autocast": {"torch_autocast.enabled": True, "torch_autocast.dtype": "bf16"},
    **{f"optimizer-{to}": {"zero_optimization.offload_optimizer.device": to} for to in ("cpu", "nvme")},
    **{f"parameters-{to}": {"zero_optimization.offload_param.device": to} for to in ("cpu", "nvme")},
    "deepcompile": {"compile.deepcompile": True},
    "ulysses-hf": {"sequence_parallel_size": 2},
    "autosp": {"compile.deepcompile": True, "compile.passes": ["autosp"]},
    "autotp": {"tensor_parallel.autotp_size": 2},
    "muon": {"optimizer.type": "Muon"},
    "zenflow": {"zero_optimization.zenflow": {}},
    "fp32 gradient accumulation": {"data_types.grad_accum_dtype": "fp32"},
}


def configs() -> dict[str, dict[str, Any]]:
    """By the name of what can be ticked. A habit of the model or the loop has none."""
    given = (pair for trait in TRAITS.values() for pair in trait.change.get("settings", {}).items())
    return {_setting(key, value): {key: value} for key, value in given} | _CONFIGS


def used_by(record: Record) -> list[str] | None:
    """All but its stage and precision. None for what is no training under DeepSpeed."""
    workload = record.workload
    is_training = workload.get("kind") == "training" and workload.get("loop") not in ("fsdp2", "ddp")
    return sorted(set(filter(None, _used(workload)))) if is_training else None


def words_for(name: str) -> str:
    return USUAL.get(name) or (TRAITS[name].about if name in TRAITS else name)


def _setting(key: str, value: object) -> str:
    return f"{key.rpartition('.')[2]} {value}"


def _used(workload: Any) -> Iterator[str | None]:
    """From the stored JSON, in which an older record lacks the newer fields."""
    flags = {"zero_init": "zero-init", "tensor_ranks": "autotp"}
    flags |= {name: name for name in ("clipping", "schedule", "pipeline", "experts", "resume")}
    yield from (name for field, name in flags.items() if workload.get(field))
    yield from (f"{part}-{to}" for part in ("optimizer", "parameters") if (to := workload.get(f"offload_{part}")))
    yield from workload.get("loop_options", ())
    yield from workload["model"].get("options", ())
    yield from (_setting(key, value) for key, value in workload.get("settings", {}).items())
    precision, optimizer = workload["precision"], workload["optimizer"]
    yield from (f"{precision[key]} {key}" for key in ("masters", "moments") if precision.get(key, "fp32") != "fp32")
    yield from (f"{precision[key]} {words}" for key, words in _DTYPES.items() if precision.get(key))
    yield "autocast" if precision.get("autocast") else None
    yield "accumulation" if workload.get("accumulation", 1) > 1 else None
    yield "universal" if workload.get("resume") not in (None, "checkpoint") else None
    yield (workload.get("sequence") or {}).get("method")
    yield workload.get("compiler")
    yield workload.get("deepcompile_offload")
    yield None if workload.get("loop", "deepspeed") == "deepspeed" else workload["loop"]
    yield None if optimizer.get("rule", "adamw") == "adamw" else optimizer.get("name") or optimizer["rule"]


_DTYPES = {"communication": "communication", "accumulation": "gradient accumulation"}
