"""What `compare` finds behind a standing defect and within the bound, and what the life of a model shows."""

import math

import pytest

from dsparity.analysis import bisection, precision
from dsparity.analysis.comparison import contrasts
from dsparity.analysis.contrast import Contrast, contrast
from dsparity.analysis.difference import Difference
from dsparity.analysis.picking import Picks
from dsparity.catalogue import workarounds
from dsparity.catalogue.families import REDUNDANT
from dsparity.runner.launcher import open_target
from dsparity.runner.measure import measure
from dsparity.selection import catalogue, select
from dsparity.versions import specs, statements
from measuring import open_release

STOPPED, DEFECT = "training/stage0-scalar-clipping", "clipping-refuses-scalars"
BF16 = "training/stage2-bf16-export"


def test_a_fault_behind_a_standing_crash_is_found_and_can_be_run_again(target, faulty):
    head = faulty(("all_scaled", 0.01))
    stopped, past = contrasts([catalogue()[STOPPED]], target, head, timed=False, past_defects=True)
    assert [one.direction for one in stopped.changes] == ["standing"]
    assert (past.head.id, past.base.status, past.head.status) == (f"{STOPPED}--without-{DEFECT}", "pass", "fail")
    assert [one.fingerprint for one in select(None, [past.head.id])] == [past.head.fingerprint]


@pytest.mark.parametrize(
    ("name", "defect", "change"),
    [
        ("training/stage2-accumulation-tied", "stage2-loses-micro-batches", {"stage": 1}),
        ("training/stage3-empty", "stage3-refuses-empty-weights", {"stage": 2}),
        ("training/stage2-discarded-gradients", "zero-grad-keeps-gradients", {"loop_options": ()}),
        ("training/stage2-muon", "muon-is-called-untested", {"settings": {"zero_allow_untested_optimizer": True}}),
    ],
)
def test_the_workaround_is_the_listed_one_or_else_the_least_change(name, defect, change):
    scenario = catalogue().get(name) or catalogue()["training/stage2-accumulation"]
    assert workarounds.without(scenario, defect).workload == scenario.workload.replace(**change)


@pytest.mark.slow
def test_autoep_is_judged_on_a_release_that_loses_the_parameters_it_is_given(launcher):
    with open_release(launcher, "0.19.3") as old:
        found = contrasts([catalogue()["training/stage3-clipping-autoep"]], old, old, timed=False, past_defects=True)
        stopped, past = (one.head for one in found)
    assert (stopped.defects, past.status) == (("autoep-trains-the-replaced-layers",), "pass")


def test_what_judged_nothing_makes_its_likes_less_likely():
    source = (specs.resolve(None, None).package / "runtime/engine.py").read_bytes()
    changed = {"runtime/engine.py": [one for one in statements.of_source(source) if one.function.endswith(".step")]}
    picks = Picks(Difference(changed, changed, ()), select("full", ["training/*"]), math.inf)

    def place_of_muon():
        return min(place for place, name in enumerate(picks.chances) if "muon" in name)

    before = place_of_muon()
    picks.learn("training/stage2-accumulation", has_judged=True)
    picks.learn("training/stage2-muon", has_judged=False)
    assert place_of_muon() > before


def test_an_error_that_grows_within_its_bound_is_a_finding_and_the_same_code_is_none(target, faulty):
    found = contrast(catalogue()[BF16], target, faulty(("one_scaled", 0.025)))
    [change] = [one for one in found.changes if one.kind == "parity"]
    assert (found.head.status, change.measure, change.cause) == ("pass", "error", "precision: gradient")
    assert not [one for one in contrast(catalogue()[BF16], target, faulty()).changes if one.kind == "parity"]


def test_an_error_that_breaks_its_bound_only_with_another_seed_is_a_finding(target, faulty):
    scenario = catalogue()[BF16]
    first = tuple(measure(scenario, one, timed=False, metered=False) for one in (target, faulty(("one_scaled", 0.025))))
    [change] = precision.losses(scenario, first, (target, faulty(("one_scaled", 0.5))), lambda _: None)
    assert (change.head, change.reason.partition(",")[0]) == ("fail", "with --seed 1")


def test_bisect_follows_a_loss_of_precision_past_a_commit_that_lacks_it(target, faulty):
    scenario = catalogue()[BF16]
    bad = contrast(scenario, target, faulty(("one_scaled", 0.025)))
    [sought] = [one for one in bad.changes if one.kind == "parity"]
    good = Contrast(base=bad.base, head=bad.base, changes=())
    assert [bisection._answer(sought, one)[0] for one in (bad, good)] == ["bad", "good"]


@pytest.mark.slow
def test_buffers_that_an_older_release_rounds_fail_against_a_yardstick_that_keeps_them(launcher, target):
    scenario = catalogue()["training/stage2-bf16-rotary-buffer"]
    with open_target(launcher, specs.resolve("0.19.1", None)) as old:
        before, after = (measure(scenario, one, timed=False, metered=False) for one in (old, target))
    assert (before.status, before.defects, after.status) == ("fail", ("buffers-are-rounded",), "pass")


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("life/stage3-llama-resized", "pass"),
        ("life/stage3-t5-from-config", "known"),
        ("life/stage3-llama-adapter-saved", "pass"),
        ("life/stage3-chained", "pass"),
        ("life/stage2-unfreezing", "known"),
        ("life/stage1-generator-first", "known"),
    ],
)
def test_the_life_of_a_model_on_the_pinned_release(target, name, status):
    record = measure(catalogue()[name], target)
    assert (record.status, record.notes) == (status, ()), record.reason


def test_a_known_defect_in_the_life_of_a_model_hides_no_other_fault(faulty):
    for name in ("life/stage2-unfreezing", "life/stage2-frozen-critic"):
        assert measure(catalogue()[name], faulty(("all_scaled", 0.05))).status == "fail"


@pytest.mark.slow
def test_an_adapter_that_an_older_peft_saves_empty_fails(launcher):
    with open_target(launcher, specs.resolve("transformers==4.49.0,peft==0.15.0", None)) as old:
        record = measure(catalogue()["life/stage3-llama-adapter-and-head-saved"], old)
    assert record.status == "fail" and "saved weight" in record.reason, record.reason


def test_a_pruned_scenario_stays_in_the_full_suite():
    pruned = set(REDUNDANT.read_text().split())
    assert pruned <= catalogue().keys() - {one.id for one in select("standard")}
