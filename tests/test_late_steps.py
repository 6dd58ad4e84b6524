"""A fault that starts after the first steps, or comes only now and then, fails too."""

import re

import pytest

from checks import STAGE_3, check
from dsparity.report.check import summary
from dsparity.runner.measure import measure
from dsparity.schemas.course import spans
from dsparity.selection import catalogue

FP32, FP16 = "training/stage2-accumulation", "zero/stage2-fp16-mlp-torch-adam"
COVERED = "steps 1 to 8 and 11,520,000 to 11,520,002"


def judged(name, target):
    return measure(catalogue()[name], target, timed=False, metered=False)


@pytest.mark.parametrize(
    ("fault", "name", "reason"),
    [
        (("negated_from", 6), FP32, r"step 6: gradient of \S+ is scaled by -1 "),
        (("negated_from", 100_000), "training/stage3-resume", r"step 11,520,000: gradient of \S+ is scaled by -1 "),
        *((("negated_every", period), FP32, r"step 11,520,001: gradient") for period in (8, 1000, 1024)),
        ("negated_by_a_new_count", FP32, r"step 11,520,000: gradient"),
        ("adams_count_wraps", FP32, r"step 11,520,001: update"),
        ("printing_drops_the_decay", FP32, r"step 11,520,001: "),
        ("scale_grows_fourfold", FP16, r"step 11,520,001: the loss scale went from 256 to 1024"),
        ("grown_scale_unused", FP16, r"step 11,520,002: gradient of \S+ is scaled by 0.5"),
    ],
)
def test_a_late_fault_fails(faulty, fault, name, reason):
    record = judged(name, faulty(fault))
    assert record.status == "fail" and re.match(reason, record.reason), record.reason


@pytest.mark.parametrize(
    ("name", "covered"), [(FP32, COVERED), (FP16, COVERED), ("zero/stage3-fp32-mlp-torch-adam-fsdp2", "steps 1 to 8")]
)
def test_a_pass_says_what_it_covered(target, name, covered):
    assert judged(name, target).reason == f"within every bound in {covered}"


def test_a_loss_scale_that_has_strayed_adds_no_fault_to_the_step_in_which_it_grows(faulty):
    record = judged("training/stage2-fp16-overflow", faulty("hysteresis_ignored"))
    assert [fault.symptom for fault in record.faults] == ["scale-moved"]


def test_a_check_says_what_it_covered_and_what_growing_the_loss_scale_did(target):
    outcome = check(target, {"zero_optimization": {"stage": 2}, "fp16": {"enabled": True, "initial_scale_power": 8}})
    assert summary(outcome).startswith(f"In {COVERED}, DeepSpeed"), summary(outcome)
    assert "growing-loss-scale-halves-gradients" in outcome.scenarios[0].notes[0]


@pytest.mark.parametrize("step", [6, 5000])
def test_a_check_fails_on_a_late_fault(faulty, step):
    outcome = check(faulty(("negated_from", step)), STAGE_3)
    assert (outcome.exit_code, "is scaled by -" in summary(outcome)) == (1, True), summary(outcome)


def test_spans():
    assert spans([1, 2, 3, 7, 9, 10]) == ((1, 3), (7, 7), (9, 10))
