"""The training family on the real DeepSpeed, its measures, and --explain."""

import json

import pytest

from commands import dsparity
from dsparity.catalogue.training import of_traits
from dsparity.processes.job import Process
from dsparity.runner.explain import explain
from dsparity.schemas.training import Optimizer, Schedule
from dsparity.training.features.optimization import rates
from measuring import open_release, untimed

CYCLE = {"cycle_min_lr": 1e-3, "cycle_max_lr": 4e-3, "cycle_first_step_size": 4}
SCHEDULES = [
    ("WarmupLR", {"warmup_num_steps": 5}),
    ("WarmupLR", {"warmup_min_lr": 1e-4, "warmup_max_lr": 1e-2, "warmup_num_steps": 1, "warmup_type": "linear"}),
    ("WarmupDecayLR", {"warmup_min_lr": 1e-4, "warmup_num_steps": 3, "total_num_steps": 9}),
    ("WarmupCosineLR", {"warmup_min_ratio": 0.1, "warmup_num_steps": 3, "total_num_steps": 9, "cos_min_ratio": 0.2}),
    ("WarmupCosineLR", {"warmup_num_steps": 4, "total_num_steps": 30, "warmup_type": "linear"}),
    ("LRRangeTest", {"lr_range_test_step_size": 3, "lr_range_test_step_rate": 2, "lr_range_test_staircase": True}),
    ("OneCycle", CYCLE | {"cycle_second_step_size": 2, "cycle_momentum": False}),
    ("OneCycle", CYCLE | {"decay_step_size": 2, "decay_lr_rate": 0.5, "decay_mom_rate": 0.01}),
    ("OneCycle", CYCLE | {"cycle_first_stair_count": 2, "cycle_min_mom": 0.7}),
]


def test_the_references_schedules_are_deepspeeds(target):
    job = Process(name="the schedulers", entry="scheduling:rates", payload=[list(case) for case in SCHEDULES])
    for (kind, params), found in zip(SCHEDULES, target.parent.run([job], 120).values[0], strict=True):
        specs = [rates.at_step(Optimizer(), Schedule(type=kind, params=params), done) for done in range(14)]
        assert [value for spec in specs for value in (spec.lr, *spec.betas)] == pytest.approx(found, rel=1e-12), kind


@pytest.mark.parametrize(
    "name",
    [
        "stage2-accumulation-sometimes-unused",
        "stage1-fp16-overflow",
        "stage3-frozen",
        "stage2-edit-gradients",
        "stage3-bf16-export",
        "stage1-accumulation-pipeline",
        "stage3-resume",
        "stage2-accumulation-accelerate",
        "stage2-resume-rmsprop",
        "stage1-bf16-fp32-accumulation-masked-step",
        "stage2-universal",
        "stage0-autotp-masked-step-sharded-head",
        "stage2-accumulation-critic",
        "stage3-optimizer-function",
        "stage2-fp16-overflow-step-lr-scheduler-object",
        "zero-init-nested-bf16",
    ],
)
def test_a_trait_passes(target, name):
    record = untimed(f"training/{name}", target)
    assert record.status == "pass", record.reason


@pytest.mark.parametrize("method", ["ulysses", "ulysses-hf", pytest.param("autosp", marks=pytest.mark.slow)])
def test_sequence_parallelism_composes_with_the_other_features(target, method):
    traits = ["stage1", "cpu-optimizer", "accumulation", "clipping", "resume", method]
    traits += ["checkpointing"] * (method != "autosp")  # which `autosp/checkpointing` shows to crash
    record = untimed(of_traits(traits), target)
    assert record.status == "pass", record.reason
    assert {"each attention has its all-to-alls", "optimizer state is offloaded"} <= set(record.proofs)


def test_under_sequence_parallelism_autocast_does_not_choose_the_dtype_of_the_reduction(target):
    record = untimed(of_traits(["stage1", "autocast", "ulysses"]), target)
    assert record.status == "pass", record.reason
    assert {flow.dtype for flow in record.metrics.traffic if "reduce" in flow.operation} == {"fp32"}


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_sgd_is_judged_with_and_without_momentum_from_a_learning_rate_of_zero(target, momentum):
    scenario = of_traits(["stage2", "sgd", "warmup-decay"])
    training = scenario.workload.replace(optimizer=scenario.workload.optimizer.replace(betas=(momentum, 0.0)))
    record = untimed(scenario.replace(workload=training), target)
    assert record.status == "pass", record.reason
    assert record.margins["gradient"].bound < 0.01


@pytest.mark.slow
def test_an_op_that_a_release_lacks_on_cpu_is_a_skip(launcher):
    with open_release(launcher, "0.15.2") as target:
        record = untimed("training/stage2-cpu-optimizer-lion", target)
    assert (record.status, "no CPU version" in record.reason) == ("skip", True)


def test_a_lossy_training_is_measured_but_never_passes(target):
    scenario = of_traits(["stage2"])
    settings = {"communication_data_type": "bf16"}  # of which the yardstick is not told
    record = untimed(scenario.replace(workload=scenario.workload.replace(settings=settings, lossy=True)), target)
    assert (record.status, "on purpose" in record.reason) == ("unjudged", True)
    assert record.margins["gradient"].error > 1e-3


def test_stage_3_meets_zeros_laws_when_nothing_is_kept(target):
    metrics = untimed("training/stage3-nothing-kept", target).metrics
    assert metrics.traffic_over_law == pytest.approx(1, abs=1e-3)
    assert metrics.state_over_law == pytest.approx(metrics.state_bytes_per_parameter / (16 / 2))
    assert 1 <= metrics.state_over_law < 1.25  # the bucket is the rest
    assert metrics.gathered_share == (48 * 32 + 48) / 21_984  # the largest layer
    assert metrics.growth_bytes == 0 and metrics.python_calls > 1000


def test_ulysses_meets_its_law(target):
    assert untimed("ulysses/gqa", target).metrics.all_to_all_over_law == 1


@pytest.mark.slow
def test_explain_keeps_only_the_traits_that_a_real_bug_needs(launcher):
    scenario = of_traits(["stage2", "cpu-optimizer", "accumulation", "bf16", "tied", "groups", "round-robin"])
    with open_release(launcher, "0.15.2") as target:
        explanation = explain(scenario, untimed(scenario, target), target)
    assert explanation.sentence == "needs stage 2, accumulation and CPU offload"
    assert "bf16" not in explanation.config and explanation.config["gradient_accumulation_steps"] == 4


@pytest.mark.slow
def test_the_command_prints_the_explanation_with_its_config(tmp_path):
    selection = ["-k", "training/stage2-accumulation-outside-loss", "--json", tmp_path / "run.json"]
    done = dsparity("run", "--deepspeed", "0.19.5", "--explain", "--untimed", *selection)
    assert done.returncode == 1
    assert "needs accumulation and a loss term computed outside the engine" in done.stdout
    assert '"gradient_accumulation_steps": 4' in done.stdout
    (record,) = json.loads((tmp_path / "run.json").read_text())["scenarios"]
    assert record["explanation"]["needs"] == ["accumulation", "outside-loss"]
    assert record["metrics"]["step_seconds"] is None
