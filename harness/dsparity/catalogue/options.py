"""The traits of the config: the options of DeepSpeed's that should leave the result unchanged."""

from typing import Any

from pydantic import JsonValue

from dsparity.catalogue.composing import Trait
from dsparity.catalogue.traits import RECENT, ZERO

_FLAT = "stage1|stage2"
_AMPLE = 10**6


def _option(name: str, needs: str, settings: dict[str, JsonValue], about: str = "", **more: Any) -> Trait:
    about = about or ", ".join(f"{key.rpartition('.')[2]} {str(value).lower()}" for key, value in settings.items())
    return Trait(name, about, {"settings": settings}, needs=needs, **more)


def _zero(**values: JsonValue) -> dict[str, JsonValue]:
    return {f"zero_optimization.{key}": value for key, value in values.items()}


def _keeping(amount: int) -> dict[str, JsonValue]:
    return _zero(
        stage3_prefetch_bucket_size=amount, stage3_max_live_parameters=amount, stage3_max_reuse_distance=amount
    )


def _recent(name: str, settings: dict[str, JsonValue], *alone: str) -> Trait:
    return _option(name, "", settings, apart=RECENT, alone=alone)


def _lossy(name: str, key: str) -> Trait:
    change = {"settings": _zero(**{key: True}), "lossy": f"`{key}` rounds on purpose, so no bound is sound"}
    return Trait(name, f"ZeRO++: {key}", change, apart="it is lossy", alone=("stage3 fp16",))


OPTIONS = (
    _option("tiny-buckets", ZERO, _zero(reduce_bucket_size=512), "buckets smaller than one parameter", axis="bucket"),
    _option("one-bucket", ZERO, _zero(reduce_bucket_size=_AMPLE), "a bucket larger than the model", axis="bucket"),
    _option("small-gathers", _FLAT, _zero(allgather_bucket_size=2048)),
    _option("no-allgather", _FLAT, _zero(allgather_partitions=False)),
    _option("overlap", _FLAT, _zero(overlap_comm=True)),
    _option("no-overlap", "stage3", _zero(overlap_comm=False)),
    _option("scattered-gradients", ZERO, _zero(contiguous_gradients=False)),
    _option("no-reduce-scatter", ZERO, _zero(reduce_scatter=False)),
    _option("bucket-per-rank", _FLAT, _zero(use_multi_rank_bucket_allreduce=False)),
    _option("round-robin", _FLAT, _zero(round_robin_gradients=True)),
    _option("prescale", "stage0", {"prescale_gradients": True}, axis="divide"),
    _option("predivide", "stage0|stage1", {"gradient_predivide_factor": 4.0}, axis="divide"),
    _option("sub-groups", "stage3", _zero(sub_group_size=4096)),
    _option("nothing-kept", "stage3", _keeping(0), "nothing prefetched or kept", axis="keep", alone=("stage3",)),
    _option("everything-kept", "stage3", _keeping(_AMPLE), "everything prefetched and kept", axis="keep"),
    _option("persistence", "stage3", _zero(stage3_param_persistence_threshold=100)),
    _option("fetch-by-all-reduce", "stage3", _zero(stage3_use_all_reduce_for_fetch_params=True)),
    _option("plain-linear", "stage3", _zero(memory_efficient_linear=False)),
    _option("unpinned", "cpu-optimizer|cpu-both", {"zero_optimization.offload_optimizer.pin_memory": False}),
    _option("static-scale", "fp16", {"fp16.loss_scale": 256}, axis="scaler"),
    _option("no-hysteresis", "fp16", {"fp16.hysteresis": 1}, axis="scaler"),
    _option(
        "growing-scale",
        "fp16",
        {"fp16.loss_scale_window": 2},
        apart="a known defect",
        alone=("stage1 fp16", "stage2 fp16", "stage3 fp16"),
    ),
    _option("timers", "", {"wall_clock_breakdown": True}, alone=("stage0 two-forwards", "stage0 two-backwards")),
    Trait(
        "torch-adam",
        "torch's AdamW, built from the config",
        {"optimizer": {"source": "deepspeed"}, "settings": {"optimizer.params.torch_adam": True}},
        "optimizer",
        "no-offload",
    ),
    Trait("fp32-wire", "gradients reduced in fp32", {"precision": {"wire": "fp32"}}, "wire", "bf16|fp16"),
    Trait("bf16-wire", "gradients reduced in bf16", {"precision": {"wire": "bf16"}}, "wire", "fp32"),
    Trait(
        "fp32-accumulation",
        "gradients accumulated in fp32",
        {"precision": {"accumulation": "fp32"}},
        needs=f"bf16|fp16 {ZERO}",
        alone=(
            *(f"stage{stage} bf16 accumulation" for stage in (1, 2, 3)),
            *(f"stage1 bf16 {more}" for more in ("", "accumulation clipping", "resume", "two-backwards")),
        ),
    ),
    _option(
        "partial-offload",
        "",
        {"zero_optimization.offload_optimizer.ratio": 0.5, **_zero(sub_group_size=4096)},
        "half of the optimizer on the CPU",
        apart="it needs DeepSpeed's own optimizer",
        alone=("stage3 bf16 cpu-optimizer deepspeed-adam",),
    ),
    _option("hpz", "", _zero(zero_hpz_partition_size=2), apart="it needs 4 ranks", alone=("stage3 bf16 zero-init",)),
    _option(
        "every-parameter-used",
        "",
        _zero(ignore_unused_parameters=False),
        apart="it forbids other traits",
        alone=("stage2",),
    ),
    _recent("no-norm", _zero(compute_grad_norm=False), "stage1", "stage2 fp16"),
    _recent(
        "retained-partition", _zero(retain_gpu_grad_partition_until_step=True), "stage2 cpu-optimizer accumulation"
    ),
    _recent("aligned", _zero(parameter_alignment=True), "stage1 bf16 odd-sizes", "stage2 odd-sizes resume"),
    _recent("sequential-gathers", _zero(stage3_allgather_sequential=True), "stage3 odd-sizes"),
    _recent("coarse-modules", _zero(stage3_module_granularity_threshold=2000), "stage3", "stage3 checkpointing"),
    _recent("leaf-modules", {"zero_optimization.leaf_module.name_suffixes": ["blocks.2"]}, "stage3 accumulation"),
    _recent("sanity-checks", _zero(enable_sanity_checks=True), "stage3"),
    _recent("immediate-update", {"bf16.immediate_grad_update": True}, "stage1 bf16 accumulation fp32-accumulation"),
    _recent("bf16-overflow-check", {"bf16.check_grad_overflow": True}, "stage2 bf16 overflow"),
    _lossy("quantized-weights", "zero_quantized_weights"),
    _lossy("quantized-gradients", "zero_quantized_gradients"),
)

#: Combinations that the covering array leaves out, and why. `a|b` stands for either trait.
CLASHES = {
    "stage0 bf16|fp16|autocast": "known defects, which the `zero` and `autocast` families show",
    "stage2|stage3 reentrant-checkpointing|deepspeed-checkpointing reused|two-forwards|two-backwards": (
        "DeepSpeed refuses to reduce one gradient twice in a backward pass"
    ),
    "nested-output reentrant-checkpointing|deepspeed-checkpointing": "these pass on only tensors and tuples",
    "frozen-embedding overflow": "the overflow is planted in the embedding's gradient",
    "frozen-embedding reentrant-checkpointing|deepspeed-checkpointing": "torch gives such a block no gradient",
    "overflow static-scale": "a fixed scale cannot fall",
} | dict.fromkeys(
    (
        "no-grad-forward nothing-kept",
        "two-backwards stage3|deepspeed-checkpointing",
        "stage0 clipping scalar",
        "stage1 bf16 no-offload fp32-accumulation two-backwards",
        "timers two-forwards|two-backwards",
        "stage1 export frozen|frozen-embedding",
        "stage1|stage2 groups rewrite-weights",
        "round-robin read-gradients|rewrite-weights",
    ),
    "a known defect, which has a scenario of its own",
)
