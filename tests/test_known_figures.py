"""A `known` status hides no second fault."""

import json

import pytest

from dsparity.defects.defect import DATABASE
from dsparity.defects.releases import PINNED
from dsparity.runner import expected_defects
from dsparity.runner.measure import measure
from dsparity.schemas.evidence import Evidence
from dsparity.selection import catalogue
from dsparity.verdicts import figures
from dsparity.verdicts.derivation import derived

PIPELINE = "training/stage0-accumulation-pipeline-clipping"
OVERLAP = "training/stage1-accumulation-overlap-module-call"


def judged(name, target):
    return measure(catalogue()[name], target, timed=False, metered=False)


@pytest.mark.parametrize(
    ("name", "fault", "settings"),
    [
        (PIPELINE, ("clipped_to", 1.02), {}),
        (PIPELINE, ("clipped_to", 1.02), {"seed": 3}),
        (OVERLAP, ("one_scaled", 0.1), {}),
        (OVERLAP, ("one_scaled", 0.1), {"ranks": 3}),
        ("training/stage0-bf16-clipping-experts", ("clipped_to", 1.05), {}),
    ],
)
def test_a_second_fault_within_a_patterns_range_fails(faulty, name, fault, settings):
    assert (alone := judged(name, faulty().with_settings(**settings))).status == "known", alone.reason
    record = judged(name, faulty(fault).with_settings(**settings))
    assert (record.status, "alone gives" in record.reason) == ("fail", True), record.reason
    assert derived(record) == record


def test_without_figures_to_compare_it_is_unjudged(target, monkeypatch):
    record = judged(OVERLAP, target)
    assert derived(record.replace(evidence=Evidence(departures=()))).status == "unjudged"
    monkeypatch.setattr(figures, "recorded", lambda _: None)
    assert derived(record).status == "unjudged"


def test_figures_are_recorded_only_for_scenarios_that_meet_their_defects():
    keys = [(file, key.split()) for file in DATABASE.glob(f"*/{figures.FILE}") for key in json.loads(file.read_text())]
    assert keys
    for file, (scenario, *names) in keys:
        assert file.parent.name in names
        met = (expected_defects.names(catalogue()[scenario], PINNED, device) for device in ("cpu", "emulated"))
        assert any(set(names) <= set(own) for own in met), scenario


@pytest.mark.slow
def test_a_defect_of_the_compilers_cache_shows_alike_whatever_an_earlier_run_left_there(target):
    records = [judged("training/stage1-resume-autotp-deepcompile", target) for _ in range(2)]
    assert [one.status for one in records] == ["known", "known"], [one.reason for one in records]
