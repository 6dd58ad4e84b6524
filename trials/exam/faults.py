"""Faults planted in a copy of the newest release."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Planted:
    #: Its name in planting/planted/, and its arguments.
    fault: tuple[str] | tuple[str, float]
    scenario: str
    #: What the failure must say. It names the quantity that the fault is in.
    reason: str
    #: Whether it breaks no bound, so that it takes a comparison with the release.
    relative: bool = False
    #: Marks the scenario as rounding on purpose, since those that do need a GPU.
    lossy: bool = False
    #: A file of DeepSpeed's, and a name that is taken out of it.
    lacking: tuple[str, str] | None = None

    @property
    def about(self) -> str:
        return self.fault[0].replace("_", " ") + ", lossy" * self.lossy


PLAIN = "training/stage2-groups"
BF16 = "training/stage2-bf16-export"
_ACCUMULATING = "training/stage2-accumulation"
_UNSHARDED = "training/stage0-accumulation"
_PARTITIONED = "training/stage3-nothing-kept"
_FP16 = "zero/stage2-fp16-mlp-torch-adam"
_UNCLIPPED = r"^at steps that are not clipped: step \d: gradient of \S+ is scaled"
_NO_SYNC = ("runtime/engine.py", "no_sync")

_OFFLOADED = "training/stage3-cpu-optimizer"
#: Of experts, tensor parallelism, Muon, the newer offloads and the meshes.
NEWER = (
    Planted(("experts_not_averaged",), "training/stage2-experts-top-1", r"gradient of \S+experts\S+ is scaled by 2 "),
    Planted(
        ("experts_not_averaged",), "training/stage2-autoep-qwen3-moe", r"gradient of \S+experts\S+ is scaled by 2 "
    ),
    Planted(("experts_swapped",), "training/stage1-bf16-experts", r"^step 1: (loss|output) of rank 0 is wrong"),
    Planted(("balancing_loss_detached",), "training/stage2-experts-top-1", r"^step 1: gradient of "),
    Planted(("room_for_one_more",), "training/stage2-dropped-tokens-experts", r"^step 1: (loss|output) of "),
    Planted(("experts_left_out_of_the_norm",), "training/stage2-clipping-experts", r"^step 1: gradient norm of "),
    Planted(("router_prefers_one_expert", 1e-4), "training/stage2-autoep-qwen3-moe", r"^step 1: scores of "),
    Planted(("router_prefers_one_expert", 0.03), "training/stage2-bf16-autoep", r"^step 1: scores of "),
    Planted(("one_slice_scaled",), "training/stage0-autotp-uneven-heads", r"gradient of \S+k_proj.weight is wrong"),
    Planted(
        ("slices_gathered_in_reverse",), "training/stage0-autotp-gathered-export", r"gathered weight of \S+up_proj"
    ),
    Planted(("halves_orthogonalised",), "training/stage2-muon", r"^step 1: update of \S+weight is wrong"),
    Planted(("no_nesterov",), "training/stage2-bf16-muon", r"^step 2: update of \S+weight is wrong"),
    Planted(("important_columns_not_decayed",), f"{_OFFLOADED}-zenflow", r"^step 1: update of \S+ is wrong"),
    Planted(("no_weight_decay",), "training/stage3-bf16-cpu-optimizer-reflow", r"^step 1: update of \S+ is wrong"),
    Planted(("moments_not_loaded",), "training/stage1-autotp-reshaped", r"^step 4: update of \S+ is wrong"),
)

PLANTED = (
    Planted(("all_scaled", 0.01), PLAIN, r"gradient of \S+ is scaled by 1.01 "),
    Planted(("one_scaled", 0.001), PLAIN, r"gradient of blocks.2.up.weight is scaled by 1.001 "),
    Planted(("micro_batches_summed",), _ACCUMULATING, r"gradient of \S+ is scaled by 4 "),
    Planted(("rank_dropped",), PLAIN, r"gradient of \S+ lacks the contribution of rank 1"),
    Planted(("micro_batch_dropped",), _ACCUMULATING, r"^step 1: gradient of \S+ is wrong"),
    Planted(("last_element_dropped",), "training/stage2-odd-sizes", r"gradient of blocks.2.up.weight is missing in"),
    Planted(("shard_not_updated",), PLAIN, r"update of \S+ is missing"),
    Planted(("rows_swapped",), PLAIN, r"gradient of blocks.2.up.weight is wrong"),
    Planted(("stale_gradient",), PLAIN, r"^step 2: gradient of blocks.2.up.weight is wrong"),
    Planted(("gradients_not_cleared",), _UNSHARDED, r"^step 2: gradient of \S+ is wrong"),
    Planted(("stale_weight",), BF16, r"working weight of blocks.2.up.weight is not its master"),
    Planted(("ranks_drift",), _UNSHARDED, r"weight of blocks.2.up.weight on rank 1 differs from rank 0's"),
    Planted(("bf16_on_the_wire",), PLAIN, r"^step 1: gradient of \S+ is wrong"),
    Planted(("masters_rounded",), BF16, r"update of \S+ is wrong"),
    Planted(("no_weight_decay",), PLAIN, r"update of \S+ is wrong"),
    Planted(("default_beta",), PLAIN, r"second moment of \S+ is scaled"),
    Planted(("groups_merged",), PLAIN, r"update of blocks.5.\S+ is scaled by 2 "),
    Planted(("schedule_ahead",), "training/stage2-one-cycle", r"^step 1: (update|gradient) of \S+ is scaled"),
    Planted(("clipping_ignored",), "training/stage2-clipping", r"gradient of \S+ is scaled"),
    Planted(("frozen_decays",), "training/stage2-frozen", r"weight of \S+ has changed, though it is frozen"),
    Planted(("overflow_ignored",), "training/stage2-fp16-overflow", r"applied, though a gradient had overflowed"),
    Planted(("loss_scale_drifts",), "training/stage2-fp16-overflow", r"loss scale went from 256 to 128 in an applied"),
    Planted(("moments_not_loaded",), "training/stage2-resume", r"^step 4: update of \S+ is wrong"),
    Planted(("saved_in_16_bits",), BF16, r"zero_to_fp32's weight of \S+ is not the trained one"),
    Planted(("stage_ignored",), PLAIN, r"expected that the engine is at stage 2"),
    Planted(("offload_ignored",), "training/stage2-cpu-optimizer-clipping", r"optimizer state is offloaded"),
    Planted(("fp32_on_the_wire",), BF16, r"^traffic: more bytes", relative=True),
    Planted(("extra_collective",), PLAIN, r"^traffic: more calls of all_reduce", relative=True),
    Planted(("a_bucket_a_tensor",), _PARTITIONED, r"reduce-scatters a step"),
    Planted(("leak",), PLAIN, r"^leak: live tensors grow by 6,144 bytes"),
    Planted(("parameters_kept",), _PARTITIONED, r"gathered at once"),
    Planted(("spare_copy",), PLAIN, r"^memory: the model's state rose", relative=True),
    Planted(("slowdown",), PLAIN, r"^time: ", relative=True),
    Planted(("nan",), PLAIN, r"^step 3: .*NaN"),
    Planted(("crash",), PLAIN, r"^crash: rank 1 raised ZeroDivisionError"),
    Planted(("hang",), PLAIN, r"^hang: "),
    Planted(
        ("bare_assertion",), PLAIN, r"AssertionError \(at deepspeed/planted/running.py:\d+: assert engine.global_steps"
    ),
    # What the reference must not take from the engine.
    Planted(("all_scaled", 7), "training/stage0-clipping", _UNCLIPPED),
    Planted(("norm_hidden", 7), "training/stage2-clipping", _UNCLIPPED),
    Planted(("norm_hidden",), "training/stage3-clipping", r"the engine reports the gradients' norm"),
    Planted(("clip_scales_up",), "training/stage0-clipping", _UNCLIPPED),
    Planted(("static_scale_ignored",), "training/stage2-fp16-overflow-static-scale", r"loss scale starts at 32,"),
    Planted(("scale_starts_low",), _FP16, r"loss scale starts at 4, where the config gives 256"),
    Planted(("hysteresis_ignored",), "training/stage2-fp16-overflow", r"loss scale went from 256 to 128 in a skipped"),
    Planted(("scale_never_grows",), "training/stage2-fp16-growing-scale", r"^step 3: the loss scale .* gives 512"),
    Planted(("scaled_after_backward",), _FP16, r"backward starts from the loss times the loss scale"),
    Planted(("no_broadcast",), _UNSHARDED, r"^step 0: weight of \S+ on rank 1 differs"),
    Planted(("no_broadcast",), _PARTITIONED, r"^step 0: weight of \S+ is not what rank 0's model was given"),
    Planted(("moment_decays_in_overflow",), "training/stage2-fp16-overflow", r"^step 2: the update was applied"),
    Planted(("steps_miscounted",), PLAIN, r"^step 1: the engine's step count is 2"),
    Planted(("statistics_reset",), "training/stage3-running-statistics", r"buffer of statistics.running_mean is"),
    Planted(("statistics_not_loaded",), "training/stage2-resume-running-statistics", r"^step 4: buffer of statistics"),
    # Behind a known defect.
    Planted(("all_scaled", -0.5), "ulysses/stage3-ready-model", r"gradient of \S+ .* their sum is 1 times"),
    Planted(("all_scaled", -0.5), "zero/stage0-fp16-mlp", r"gradient of \S+ is scaled by 0.00195"),
    Planted(("start_shrunk",), "zero/stage0-fp16-mlp", r"^step 0: weight of \S+ is not what"),
    # Behind another status.
    Planted(("no_sync_removed",), "training/stage1-accumulation-no-sync", r"is gone: .*`no_sync`", lacking=_NO_SYNC),
    Planted(("ranks_drift",), _UNSHARDED, r"weight of blocks.2.up.weight on rank 1 differs", lossy=True),
    Planted(("wrong_then_out_of_memory",), PLAIN, r"gradient of \S+ is scaled by 1.01 "),
    Planted(
        ("refusal_swallowed",), "training/stage2-reused-reentrant-checkpointing-tiny-buckets", r"gradient of blocks.0"
    ),
    # Options that do nothing.
    Planted(("bucket_size_ignored",), PLAIN, r"reduce_bucket_size` did nothing"),
    Planted(("overlap_ignored",), "training/stage1-overlap", r"overlap_comm` did nothing"),
    Planted(("round_robin_ignored",), "training/stage2-round-robin", r"round_robin_gradients` did nothing"),
    Planted(("sub_groups_ignored",), "training/stage3-sub-groups", r"sub_group_size` did nothing"),
    Planted(("persistence_ignored",), "training/stage3-persistence", r"persistence_threshold` did nothing"),
    Planted(
        ("accumulation_dtype_ignored",), "training/stage2-bf16-accumulation-fp32-accumulation", r"accum_dtype` did"
    ),
    Planted(("nothing_recomputed",), "training/stage2-checkpointing", r"`checkpointing` did nothing"),
    *NEWER,
)
