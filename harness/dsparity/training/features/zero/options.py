"""Those options of ZeRO's that should leave the result unchanged."""

from pydantic import JsonValue

from dsparity.schemas.trait import AWKWARD, BUCKETS, FLAT, ZERO, recent_setting, setting, zero
from dsparity.training.features.spec import Feature

_AMPLE = 10**6
_ALL_REDUCED = ("stage2 no-reduce-scatter", "stage3 no-reduce-scatter")


def _keeping(amount: int) -> dict[str, JsonValue]:
    return zero(stage3_prefetch_bucket_size=amount, stage3_max_live_parameters=amount, stage3_max_reuse_distance=amount)


_TRAITS = (
    setting("tiny-buckets", ZERO, zero(reduce_bucket_size=512), "buckets smaller than one parameter", axis="bucket"),
    setting(
        "tight-buckets",
        ZERO,
        zero(reduce_bucket_size=2100),
        "buckets that hold little more than one parameter",
        axis="bucket",
        excluded="only streams can tell it from the other sizes",
    ),
    setting("one-bucket", ZERO, zero(reduce_bucket_size=_AMPLE), "a bucket larger than the model", axis="bucket"),
    setting("small-gathers", FLAT, zero(allgather_bucket_size=2048)),
    setting("no-allgather", FLAT, zero(allgather_partitions=False)),
    setting("overlap", FLAT, zero(overlap_comm=True), tried_with=("stage1",)),
    setting("no-overlap", "stage3", zero(overlap_comm=False)),
    setting(
        "scattered-gradients",
        ZERO,
        zero(contiguous_gradients=False),
        tried_with=("stage2 bf16 accumulation scattered-gradients fp32-accumulation",),
    ),
    setting("no-reduce-scatter", ZERO, zero(reduce_scatter=False)),
    setting("bucket-per-rank", FLAT, zero(use_multi_rank_bucket_allreduce=False)),
    setting("round-robin", FLAT, zero(round_robin_gradients=True), tried_with=("stage2",)),
    setting(
        "prescale",
        "stage0",
        {"prescale_gradients": True},
        axis="divide",
        tried_with=(*_ALL_REDUCED, "stage2 no-reduce-scatter prescale ulysses"),
    ),
    setting("predivide", "stage0|stage1", {"gradient_predivide_factor": 4.0}, axis="divide", tried_with=_ALL_REDUCED),
    setting("sub-groups", "stage3", zero(sub_group_size=4096), tried_with=("stage3",)),
    setting("nothing-kept", "stage3", _keeping(0), "nothing prefetched or kept", axis="keep", tried_with=("stage3",)),
    setting(
        "everything-kept",
        "stage3",
        _keeping(_AMPLE),
        "everything prefetched and kept",
        axis="keep",
        tried_with=("stage3",),
    ),
    setting("persistence", "stage3", zero(stage3_param_persistence_threshold=100), tried_with=("stage3",)),
    setting("fetch-by-all-reduce", "stage3", zero(stage3_use_all_reduce_for_fetch_params=True)),
    setting("plain-linear", "stage3", zero(memory_efficient_linear=False)),
    setting(
        "hpz",
        "",
        zero(zero_hpz_partition_size=2),
        excluded="it needs 4 ranks",
        tried_with=("stage3 bf16 zero-init",),
        ranks=4,
    ),
    setting(
        "every-parameter-used",
        "",
        zero(ignore_unused_parameters=False),
        excluded="it forbids other traits",
        tried_with=("stage2",),
    ),
    recent_setting("no-norm", zero(compute_grad_norm=False), "stage1", "stage2 fp16"),
    recent_setting("aligned", zero(parameter_alignment=True), "stage1 bf16 odd-sizes", "stage2 odd-sizes resume"),
    recent_setting("sequential-gathers", zero(stage3_allgather_sequential=True), "stage3 odd-sizes"),
    recent_setting("coarse-modules", zero(stage3_module_granularity_threshold=2000), "stage3", "stage3 checkpointing"),
    recent_setting(
        "leaf-modules", {"zero_optimization.leaf_module.name_suffixes": ["blocks.2"]}, "stage3 accumulation"
    ),
    setting(
        "elastic",
        f"{FLAT} resume|fresh-optimizer",
        zero(elastic_checkpoint=True),
        excluded=AWKWARD,
        tried_with=(
            "stage2 resume",
            "stage1 bf16 odd-sizes resume",
            "stage2 odd-sizes resume aligned",
            "stage2 odd-sizes elastic fresh-optimizer",
        ),
    ),
    setting(
        "no-masters-loaded",
        f"{ZERO} fp32 resume",
        zero(load_from_fp32_weights=False),
        excluded=AWKWARD,
        tried_with=("stage2 odd-sizes resume", "stage3 resume"),
    ),
    setting(
        "serial-loading",
        "stage3 resume",
        zero(pipeline_loading_checkpoint=True),
        excluded=AWKWARD,
        tried_with=("stage3 resume", "stage3 resume lone-ranks serial-loading"),
    ),
    recent_setting("sanity-checks", zero(enable_sanity_checks=True), "stage3"),
)
_REFUSALS = {
    f"stage2|stage3 {BUCKETS} prescale|predivide": "* is not yet supported with * with reduce scatter enabled",
    f"stage2 cpu-optimizer unused {BUCKETS} every-parameter-used": (
        "*has parameters that were not used in producing loss*"
    ),
    f"stage1|stage2 clipping|cpu-optimizer {BUCKETS} no-norm": "*compute_grad_norm*",
}

FEATURES = (Feature(related=_TRAITS, refusals=_REFUSALS),)
