"""A `known` status hides no second fault."""

import pytest

from dsparity.runner.measure import measure
from dsparity.schemas.evidence import Evidence
from dsparity.selection import catalogue
from dsparity.verdicts import figures
from dsparity.verdicts.derivation import derived
from dsparity.verdicts.known_defects import DEFECTS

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
def test_a_second_fault_within_a_signs_range_fails(faulty, name, fault, settings):
    assert (alone := judged(name, faulty().with_settings(**settings))).status == "known", alone.reason
    record = judged(name, faulty(fault).with_settings(**settings))
    assert (record.status, "alone gives" in record.reason) == ("fail", True), record.reason
    assert derived(record) == record


def test_without_figures_to_compare_it_is_unjudged(target, monkeypatch):
    record = judged(OVERLAP, target)
    assert derived(record.replace(evidence=Evidence(departures=()))).status == "unjudged"
    monkeypatch.setattr(figures, "recorded", dict)
    assert derived(record).status == "unjudged"


def test_figures_are_recorded_only_for_defects_whose_signs_leave_room():
    recorded = [key.split() for key in figures.recorded()]
    loose = [defect for defect in DEFECTS if not all(sign.pins for sign in defect.signs)]
    assert recorded
    for scenario, *names in recorded:
        assert any(defect.lists(scenario) and defect.name in names for defect in loose), scenario
