"""Some rows of `make exam`."""

import random

import pytest

from dsparity.selection import catalogue
from trials import synthetic
from trials.exam import bugs, faults
from trials.exam.examiner import Examiner
from trials.exam.marks import of_verdict
from trials.planting import planted


@pytest.mark.slow
@pytest.mark.parametrize(("bad", "by_loss"), [("0.18.2", False), ("0.16.7", None), ("0.17.2", None)])
def test_a_shipped_bug_is_found_and_is_gone_in_its_good_release(launcher, bad, by_loss):
    mark = bugs.examine(next(bug for bug in bugs.SHIPPED if bug.bad == bad), launcher)
    assert mark.caught, mark.said
    assert mark.by_loss is by_loss


@pytest.fixture
def examiner(copy, target, faulty):
    return Examiner(copy, target, faulty())


QUICK = [
    "leak",
    "clipping_ignored",
    "overflow_ignored",
    "moments_not_loaded",
    "frozen_decays",
    "bare_assertion",
    "clip_scales_up",
    "norm_hidden",
    "static_scale_ignored",
    "scaled_after_backward",
    "no_broadcast",
    "steps_miscounted",
    "statistics_reset",
    "no_sync_removed",
    "ranks_drift",
    "wrong_then_out_of_memory",
    "bucket_size_ignored",
    "overlap_ignored",
]


@pytest.mark.parametrize(
    "case",
    [one for one in faults.PLANTED if one.fault[0] in QUICK or one.scenario == "ulysses/stage3-ready-model"],
    ids=lambda one: one.about,
)
def test_a_planted_fault_is_caught(examiner, case):
    mark = examiner.examine(case, timed=False)
    assert mark.caught, mark.said


@pytest.mark.parametrize("status", ["unjudged", "error", "known", "skip", "pass"])
def test_only_a_failure_that_names_the_quantity_counts(status):
    record = synthetic.record(2, random.Random(0), wrong=True)
    assert of_verdict("", record, "gradient of").caught
    assert not of_verdict("", record, "update of").caught
    assert not of_verdict("", record.replace(status=status), "gradient of").caught


def test_the_exam_uses_the_standard_suite_and_faults_that_exist():
    scenarios = [case.scenario for case in (*bugs.SHIPPED, *bugs.STANDING, *faults.PLANTED)]
    assert {catalogue()[name].suite for name in scenarios} == {"quick", "standard"}
    assert all(one.lacking or one.fault[0] in planted.FAULTS | planted._BEFORE for one in faults.PLANTED)
