"""The watch inside a job: what it finds, what it lets be, and that it does no harm."""

import re

import numpy as np
import pytest
import torch

from dsparity.selection import catalogue
from dsparity.watcher import sketches
from trials.watch import job

ACCUMULATING = {"gradient_accumulation_steps": 2}
WARM_UP = {"type": "WarmupLR", "params": {"warmup_min_lr": 1e-4, "warmup_max_lr": 1e-3, "warmup_num_steps": 3}}
FUSED = {"type": "AdamW", "params": {"lr": 0.01, "weight_decay": 0.1}}


def watched(target, loop, **options):
    return job.run(target, f"watched:{loop}", **options)


def passes(report):
    assert report.status == "pass", report.summary
    return report


def fails(report, pattern):
    assert report.status == "fail", report.summary
    assert re.search(pattern, report.findings[0].message), report.summary
    return report.findings[0]


def test_the_sketches_of_shards_add_up_and_keep_distances():
    whole, other = torch.randn(2, 300_007, generator=torch.Generator().manual_seed(0))
    shards = [sketches.fingerprint(whole[start:end], start) for start, end in ((0, 5), (5, 140_000), (140_000, None))]
    assert sketches.same(np.sum(shards, axis=0), sketch := sketches.fingerprint(whole))
    assert sketches.norm(sketch - sketches.fingerprint(other)) == pytest.approx(float((whole - other).norm()), rel=0.4)
    whole[-1] = torch.nextafter(whole[-1], whole[-1] * 2)
    assert not sketches.same(sketch, sketches.fingerprint(whole))
    assert not sketches.same(sketches.fingerprint(other), sketches.fingerprint(other.roll(1021)))


@pytest.mark.parametrize(
    ("loop", "settings"),
    [
        ("plain", {"stage": 0, "gradient_clipping": 0.1, **ACCUMULATING}),
        ("plain", {"stage": 2, "dtype": "bf16", "scheduler": WARM_UP, **ACCUMULATING}),
        ("plain", {"stage": 3, "dtype": "fp16", "optimizer": FUSED, "gradient_clipping": 0.1}),
        ("selectively_checkpointed", {}),
        pytest.param("compiled", {}, marks=pytest.mark.slow),
    ],
)
def test_a_sound_job_passes_and_ends_with_the_same_bits(target, loop, settings):
    with_it, without = (watched(target, loop, every=every, **settings) for every in (1, None))
    passes(with_it.report)
    assert with_it.values == without.values != ()


@pytest.mark.parametrize(
    "scenario",
    [
        "training/stage1-accumulation-tied-pipeline",
        "training/stage2-clipping-autotp",
        "training/stage2-clipping-experts",
        "training/stage1-bf16-accumulation-fp32-accumulation",
        "training/stage2-fp16-overflow",
        "training/stage2-fp16-overflow-universal",
        "training/stage3-odd-sizes-universal",
        "autocast/stage3-bf16-mlp",
        "offload/stage3-cpu-both-bf16-mlp",
        "ulysses/stage3-fp32",
    ],
)
def test_a_sound_scenario_passes(target, scenario):
    passes(job.run_scenario(target, catalogue()[scenario]))


@pytest.mark.parametrize(
    ("fault", "settings", "pattern"),
    [
        (("one_scaled", 0.001), {}, r"^step 1, engine 1: gradient of blocks.2.up.weight is scaled by 1.001 "),
        (("one_scaled", 0.05), {"dtype": "bf16", "gradient_clipping": 0.1}, r"blocks.2.up.weight is scaled by 1.05"),
        ("micro_batches_summed", ACCUMULATING, r"is scaled by 2; .* should weigh this loss by 0.5"),
        ("last_element_dropped", {"stage": 3}, r"gradient of blocks.2.up.weight is wrong"),
        ("gradients_not_cleared", {"stage": 0}, r"^step 2, .*gradient of \S+ is wrong"),
        ("clipping_ignored", {"gradient_clipping": 0.1}, r"where the limit is 0.1"),
        ("bf16_on_the_wire", {}, r"gradient of \S+ is wrong"),
        ("no_step", {}, r"update is missing"),
        ("masters_rounded", {"dtype": "bf16"}, r"changed its master weight after the optimizer's step"),
        ("no_weight_decay", {}, r"^step 0, .*`weight_decay` 0.0, and was given 0.01"),
        ("schedule_ahead", {"scheduler": WARM_UP}, r"the scheduler starts at 0, not -1"),
        ("stale_weight", {"dtype": "bf16"}, r"working weight of blocks.2.up.weight is not its master"),
        ("ranks_drift", {"stage": 0}, r"rank 1: .*blocks.2.up.weight"),
        ("start_shrunk", {}, r"^step 0, .*is not what rank 0's model was given"),
        ("statistics_reset", {}, r"buffer of statistics.running_mean has changed"),
        ("loss_scale_drifts", {"dtype": "fp16"}, r"loss scale went from 256 to 128 in an applied step"),
    ],
)
def test_a_fault_of_the_engine_is_found(faulty, fault, settings, pattern):
    fails(watched(faulty(fault), "plain", steps=2, **settings).report, pattern)


@pytest.mark.parametrize(
    ("fault", "settings", "pattern"),
    [
        (
            "warm_up_too_high",
            {"scheduler": WARM_UP},
            r"learning rate is 0.001, where the config's WarmupLR gives 0.0001",
        ),
        ("kernel_skips_decay", {"optimizer": FUSED}, r"^step 1, .*update of \S+ is wrong"),
    ],
)
def test_the_update_is_the_one_that_the_config_asks_for(faulty, fault, settings, pattern):
    fails(watched(faulty(fault), "plain", steps=2, **settings).report, pattern)


def test_experts_that_share_a_name_across_ranks_are_judged(faulty):
    scenario = catalogue()["training/stage2-experts-top-1"]
    fails(job.run_scenario(faulty("experts_not_averaged"), scenario), r"gradient of \S+experts\S+ is scaled by 2 ")


@pytest.mark.parametrize(
    ("fault", "scenario", "pattern"),
    [
        ("nan", "stage2-groups", r"^step 3, .*weighs the loss by NaN"),
        (
            "hysteresis_ignored",
            "stage2-fp16-overflow",
            r"from 256 to 128 in a skipped step, where the config gives 256",
        ),
        ("scale_never_grows", "stage2-fp16-growing-scale", r"^step 3, .*stayed at 256 .* gives 512"),
        ("clip_scales_up", "stage0-clipping", r"is scaled by .*, as is every other"),
        ("moments_not_loaded", "stage2-universal", r"loaded `exp_avg_sq` of \S+ is not the same"),
    ],
)
def test_a_fault_in_a_scenario_is_found(faulty, fault, scenario, pattern):
    fails(job.run_scenario(faulty(fault), catalogue()[f"training/{scenario}"]), pattern)


def test_a_defect_under_ulysses_is_named(target):
    report = job.run_scenario(target, catalogue()["ulysses/stage3-ready-model"])
    assert {name for names in report.defects.values() for name in names} == {"stage3-ignores-sequence-group"}


def test_every_engine_is_judged(faulty):
    assert fails(watched(faulty("no_step", stage=3), "two_engines").report, "update is missing").engine == 2


def test_it_checks_the_first_steps_and_then_one_in_n(faulty):
    report = watched(faulty(("negated_from", 33)), "plain", steps=45, every=20).report
    assert report.steps(1) == [1, 2, 3, 4, 5, 8, 16, 20, 40]
    assert fails(report, "is scaled by -1").step == 40


@pytest.mark.parametrize(
    ("loop", "options", "pattern", "defect"),
    [
        (
            "through_another_engine",
            {"freezes": False},
            r"engine 1: .*what `zero_grad` should",
            "zero-grad-keeps-gradients",
        ),
        ("unfreezing", {"at": 7, "every": 100}, r"^step 7, .*update of blocks.0.up.weight is missing", None),
        ("freezing", {}, r"^step 3, .*blocks.0.up.\w+ has changed", "frozen-layers-keep-moving"),
        ("clipping", {"stage": 2, "limit": 0.01}, r"asks for 0.01, but the engine does not clip", None),
        (
            "outside_term",
            {"directly": True},
            r"blocks.0.up.weight is scaled by 2 on some",
            "direct-backward-misses-outside-terms",
        ),
        ("stepping_the_scheduler", {}, r"stepped both by the engine and by the script", None),
        ("loading_weights_late", {"every": 100}, r"^step 8, .*did not reach its master weight", None),
        ("with_positions", {}, r"torch.arange is rounded .* of 1000 \(at \S+watched.py:\d+", None),
    ],
)
def test_a_loop_that_deepspeed_trains_otherwise_than_pytorch_fails(target, loop, options, pattern, defect):
    report = watched(target, loop, **options).report
    finding = fails(report, pattern)
    assert defect in report.defects[finding] if defect else finding.advice


@pytest.mark.parametrize(
    ("loop", "options"),
    [
        ("through_another_engine", {"freezes": True}),
        ("editing", {"stage": 0}),
        ("editing", {"stage": 2}),
        ("editing_a_gathered_weight", {}),
        ("clipping", {"stage": 0, "limit": 0.01}),
        ("clipping", {"stage": 2, "limit": 1000}),
        ("outside_term", {"directly": False}),
        ("clearing_each_micro_batch", {"stage": 1}),
        ("clearing_each_micro_batch", {"stage": 2}),
    ],
)
def test_the_scripts_own_doings_are_no_finding(target, loop, options):
    passes(watched(target, loop, **options).report)


@pytest.mark.parametrize(
    "settings",
    [
        {"stage": 0, "scheduler": True},
        {"stage": 2, "dtype": "fp16", "scheduler": WARM_UP},
        {"stage": 3, "dtype": "bf16", "optimizer": FUSED},
        {"stage": 1, "dtype": "bf16", "load": {"load_module_only": True}},
        {"stage": 3, "load": {"load_optimizer_states": False}},
    ],
)
def test_a_sound_checkpoint_passes_and_the_steps_after_its_load_are_checked(target, tmp_path, settings):
    report = passes(watched(target, "resuming", every=100, folder=str(tmp_path), **settings).report)
    assert len(report.steps(2)) == 2


@pytest.mark.parametrize(
    ("fault", "pattern"),
    [
        ("moments_not_loaded", r"loaded optimizer state `exp_avg_sq`"),
        ("saved_in_16_bits", r"saved master weight"),
        ("samples_not_loaded", r"global_samples is 0 in the engine and 16 in the checkpoint"),
        ("statistics_not_loaded", r"loaded buffer of statistics"),
    ],
)
def test_what_is_resumed_must_be_what_was_trained(faulty, tmp_path, fault, pattern):
    fails(watched(faulty(fault), "resuming", folder=str(tmp_path)).report, pattern)


def test_an_export_must_hold_the_trained_weights(target, faulty, tmp_path):
    options = {"folder": str(tmp_path), "how": "gathered"}
    passes(watched(target, "exporting", **options).report)
    fails(watched(faulty("last_slice_not_gathered"), "exporting", **options).report, r"gathered weight of blocks.2.up")
    fails(watched(target, "exporting", **options | {"how": "as it is"}).report, r"is empty in \S+model.safetensors")


def test_what_cannot_be_followed_is_named_and_is_no_pass(target):
    report = watched(target, "plain", optimizer="Adafactor").report
    assert (report.status, report.exit_code) == ("unjudged", 2)
    assert "the update of Adafactor" in report.summary


def test_the_user_may_have_it_stop_the_job(faulty):
    failure = watched(faulty(("negated_from", 2)), "plain", stops=True).failure
    assert (failure.exception, failure.error[:7]) == ("Stopped", "step 2,")


@pytest.mark.parametrize("rank", [0, 1])
def test_its_own_failure_turns_it_off_everywhere_and_the_job_goes_on(target, rank):
    outcome = watched(target, "with_a_broken_watch", on_rank=rank)
    (error,) = outcome.report.remarks("error")
    assert f"failed on rank {rank}" in error
    assert outcome.report.exit_code == 2
    assert outcome.values == watched(target, "plain", every=None).values


def test_a_rank_that_is_not_watched_hangs_no_one(target):
    (_, told), _ = watched(target, "with_one_rank_watched", every=None).values
    assert "not every rank came to the start of engine 1" in told[-1]
