"""The training family on the real DeepSpeed, its measures, and --explain."""

import json

import pytest

from commands import dsparity
from dsparity.catalogue.selection import catalogue
from dsparity.catalogue.training import of_traits
from dsparity.parity import schedules
from dsparity.ranks.job import Process
from dsparity.records.training import Optimizer, Schedule
from dsparity.runner.explain import explain
from dsparity.runner.measure import measure
from dsparity.runner.station import mount
from dsparity.subject import specs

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


def test_the_references_schedules_are_deepspeeds(rig):
    job = Process(name="the schedulers", entry="scheduling:rates", payload=[list(case) for case in SCHEDULES])
    for (kind, params), found in zip(SCHEDULES, rig.parent.run([job], 120).values[0], strict=True):
        specs = [schedules.at_step(Optimizer(), Schedule(type=kind, params=params), done) for done in range(14)]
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
        "stage2-universal",
    ],
)
def test_a_trait_passes(rig, name):
    record = measure(catalogue()[f"training/{name}"], rig, timed=False)
    assert record.status == "pass", record.reason


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_sgd_is_judged_with_and_without_momentum_from_a_learning_rate_of_zero(rig, momentum):
    scenario = of_traits(["stage2", "sgd", "warmup-decay"])
    training = scenario.workload.but(optimizer=scenario.workload.optimizer.but(betas=(momentum, 0.0)))
    record = measure(scenario.but(workload=training), rig, timed=False)
    assert record.status == "pass", record.reason
    assert record.margins["gradient"].bound < 0.01


def test_an_op_that_a_release_lacks_on_cpu_is_a_skip(station):
    with mount(station, specs.resolve("0.15.2", None)) as rig:
        record = measure(catalogue()["training/stage2-cpu-optimizer-lion"], rig, timed=False)
    assert (record.status, "no CPU version" in record.reason) == ("skip", True)


def test_a_lossy_training_is_measured_but_never_passes(rig):
    scenario = of_traits(["stage2"])
    settings = {"communication_data_type": "bf16"}  # of which the yardstick is not told
    record = measure(
        scenario.but(workload=scenario.workload.but(settings=settings, lossy="it rounds")), rig, timed=False
    )
    assert (record.status, record.reason) == ("unjudged", "it rounds")
    assert record.margins["gradient"].error > 1e-3


def test_stage_3_meets_zeros_laws_when_nothing_is_kept(rig):
    metrics = measure(catalogue()["training/stage3-nothing-kept"], rig, timed=False).metrics
    assert metrics.traffic_over_law == pytest.approx(1, abs=1e-3)
    assert metrics.state_over_law == pytest.approx(metrics.state_bytes_per_parameter / (16 / 2))
    assert 1 <= metrics.state_over_law < 1.25  # the bucket is the rest
    assert metrics.gathered_share == (48 * 32 + 48) / 21_984  # the largest layer
    assert metrics.growth_bytes == 0 and metrics.python_calls > 1000


def test_ulysses_meets_its_law(rig):
    assert measure(catalogue()["ulysses/gqa"], rig, timed=False).metrics.all_to_all_over_law == 1


def test_explain_keeps_only_the_traits_that_a_real_bug_needs(station):
    scenario = of_traits(["stage2", "cpu-optimizer", "accumulation", "bf16", "tied", "groups", "round-robin"])
    with mount(station, specs.resolve("0.15.2", None)) as rig:
        explanation = explain(scenario, measure(scenario, rig, timed=False), rig)
    assert explanation.sentence == "needs stage 2, accumulation and CPU offload"
    assert "bf16" not in explanation.config and explanation.config["gradient_accumulation_steps"] == 4


def test_the_command_prints_the_explanation_with_its_config(tmp_path):
    selection = ["-k", "training/stage2-accumulation-outside-loss", "--json", tmp_path / "run.json"]
    done = dsparity("run", "--deepspeed", "0.19.5", "--explain", "--untimed", *selection)
    assert done.returncode == 1
    assert "needs accumulation and outside-loss" in done.stdout and '"gradient_accumulation_steps": 4' in done.stdout
    (record,) = json.loads((tmp_path / "run.json").read_text())["scenarios"]
    assert record["explanation"]["needs"] == ["accumulation", "outside-loss"]
    assert record["metrics"]["step_seconds"] is None
