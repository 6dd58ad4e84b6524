"""A status follows from a record's evidence, and from what is expected of its version."""

from pathlib import Path

import pytest

from dsparity.analysis.changes import compare_records
from dsparity.defects import defect
from dsparity.defects.defect import Defect
from dsparity.defects.pattern import Pattern
from dsparity.defects.releases import PINNED, Span
from dsparity.defects.trigger import Trigger
from dsparity.parity.keeping import telling
from dsparity.schemas.evidence import RULE, Evidence, Stop
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.schemas.settings import Settings
from dsparity.schemas.verdict import Effect
from dsparity.selection import catalogue
from dsparity.storage.results import RecordFolder
from dsparity.verdicts.derivation import derived
from histories import events_of

HALVED = Fault(kind="numbers", message="w is scaled by 0.5", symptom="scaled", factor=0.5)
NAN = Fault(kind="nan", message="b has NaN", symptom="not-finite")
DEFECT = Defect(
    **{"name": "halved", "when": "Stage 0", "harm": "It halves", "workaround": "Use stage 1", "about": ""},
    effect="silent",
    devices=("cpu",),
    releases=(Span(introduced="0.17.0"),),
    triggers=(Trigger(config={"zero_optimization.stage": 0}),),
    patterns=(Pattern(symptoms=("scaled",), factor=(0.499, 0.501)),),
)
OTHER = DEFECT.replace(name="other", patterns=(Pattern(symptoms=("not-finite",)),))
FIXED = DEFECT.replace(releases=(Span(introduced="0.17.0", fixed="0.18.0"),))


@pytest.fixture(scope="module")
def passed():
    record = Record.model_validate_json((Path(__file__).parent / "data" / "passing.record").read_text())
    return record.replace(evidence=Evidence(), fingerprint=catalogue()[record.id].fingerprint)


def at(version, record, cause=None, **evidence):
    provenance = record.provenance.replace(deepspeed=record.provenance.deepspeed.replace(version=version))
    evidence = Evidence(stop=cause and Stop(cause=cause, reason="why"), **evidence)
    return derived(record.replace(provenance=provenance, evidence=evidence, settled=cause != "error"))


def directions(*history):
    """As `compare` and `bisect` see the last step, which the dashboard must agree with."""
    found = [one.direction for one in compare_records(*history[-2:]) if one.direction != "standing"]
    assert [one.direction for one in events_of(list(history)) if one.at == len(history) - 1] == found
    return found


def failed(record, *faults):
    return record.replace(status="fail", reason=faults[0].message, faults=faults)


def test_the_listed_failure_is_known(passed):
    assert derived(failed(passed, HALVED), (DEFECT,)).status == "known"


@pytest.mark.parametrize(
    "change",
    [
        {"releases": (Span(introduced="0.17.4"),)},
        {"releases": (Span(introduced="0.17.4", unmeasured=("introduced",)),)},
        {"releases": (Span(introduced="0.17.0", fixed="0.17.3"),)},
        {"devices": ("cuda",)},
        {"triggers": (Trigger(config={"zero_optimization.stage": (1, 2)}),)},
        {"triggers": (Trigger(habits="frozen"),)},
        {"triggers": (Trigger(is_late=True),)},
    ],
)
def test_it_is_a_failure_outside_what_the_entry_covers(passed, change):
    assert derived(failed(passed, HALVED), (DEFECT.replace(**change),)).status == "fail"


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"message": "halved"}, "known"),
        ({"launch": "not clipped"}, "fail"),
        ({"factor": 0.55}, "fail"),
        ({"symptom": "wrong"}, "fail"),
    ],
)
def test_a_faults_fields_decide_and_its_words_do_not(passed, change, status):
    assert derived(failed(passed, HALVED.replace(**change)), (DEFECT,)).status == status


@pytest.mark.parametrize(
    ("seen", "fits"), [("all_reduce of 9 fp32", True), ("all_reduce of 1 bf16; all_reduce of 9 fp32", False)]
)
def test_a_pattern_covers_no_more_than_was_seen_of_the_defect(seen, fits):
    pattern = Pattern(symptoms=("unproven",), seen="all_reduce of * fp32")
    assert pattern.fits(Fault(kind="path", message="", symptom="unproven", seen=seen)) == fits


def test_a_second_fault_behind_the_listed_one_fails(passed):
    record = derived(failed(passed, HALVED, NAN), (DEFECT,))
    assert (record.status, record.reason) == ("fail", "b has NaN")
    assert "not how the known defect halved fails" in record.notes[0]


def test_a_defect_that_stops_showing_is_reported(passed):
    record = derived(at(PINNED, passed), (DEFECT,))
    assert record.status == "pass"
    assert "halved no longer shows" in record.notes[0]


def test_one_of_two_defects_that_stops_showing_is_reported(passed):
    record = derived(at(PINNED, failed(passed, HALVED)), (DEFECT, OTHER))
    assert (record.status, record.reason) == ("known", "halved: w is scaled by 0.5")
    assert "other no longer shows" in record.notes[0]


@pytest.mark.parametrize("name", ["check/mine", "project/mine", "control/trial"])
def test_outside_the_catalogue_a_defect_is_named_and_excuses_nothing(passed, name):
    record = derived(failed(passed.replace(id=name), HALVED.replace(factor=0.25)), (DEFECT,))
    assert (record.status, record.defects) == ("fail", ("halved",))
    assert record.notes == (
        "this looks like the known defect halved (since 0.17.0). It halves. To avoid it, use stage 1",
    )


def test_a_defect_that_the_pinned_release_has_fixed_is_named_and_excuses_nothing(passed):
    old, new = (derived(at(version, failed(passed, HALVED)), (FIXED,)) for version in ("0.17.3", PINNED))
    assert (old.status, old.defects, new.status, new.defects) == ("fail", ("halved",), "fail", ())
    assert old.notes[0].endswith("Upgrade to 0.18.0, or use stage 1") and "may have come back" in new.notes[0]


@pytest.mark.parametrize("change", [{"factor": 0.499}, {"factor": 0.502}, {"size": 9.0}, {"step": 4}, {"tensor": "b"}])
def test_no_fault_that_a_pattern_would_refuse_is_dropped(change):
    pattern = Pattern(symptoms=("scaled",), tensor="w*", steps=(1, 2), factor=(0.4995, 0.5005), size=0.6)
    usual = [HALVED.replace(step=step, tensor=f"w{n}", size=0.5, excess=1e3) for step in (1, 2) for n in range(30)]
    assert all(map(pattern.fits, telling(usual)))
    assert not all(map(pattern.fits, telling([*usual, usual[7].replace(excess=2.0, **change), *usual])))


def test_a_defect_that_comes_back_is_a_regression_even_beside_another(passed, monkeypatch):
    monkeypatch.setattr(defect, "listed", lambda: (DEFECT, OTHER))
    one, both = (derived(failed(passed, *faults)) for faults in ([HALVED], [HALVED, NAN]))
    assert (one.status, both.status) == ("known", "known")
    assert directions(one, passed, one) == directions(both, one, both) == ["worse"]
    assert directions(both, both) == []
    assert directions(one, derived(failed(passed, HALVED.replace(excess=50.0)))) == ["worse"]


def test_a_stored_status_follows_the_list_of_defects(passed, tmp_path, monkeypatch):
    folder, record = RecordFolder(folder=tmp_path), failed(passed, HALVED)
    for stored in (record, record.replace(evidence=Evidence(rule=0))):
        folder.put(stored)
        for defects, status in (((), "fail"), ((DEFECT,), "known")):
            monkeypatch.setattr(defect, "listed", lambda defects=defects: defects)
            assert folder.get(record.id).status == status


def test_what_an_earlier_rule_judged_is_measured_again(passed, tmp_path):
    folder = RecordFolder(folder=tmp_path)
    for rule in (RULE, RULE - 1):
        folder.put(passed.replace(evidence=Evidence(rule=rule)))
        assert bool(folder.settled(catalogue()[passed.id], Settings())) == (rule == RULE)


def test_an_error_undoes_no_failure(passed, tmp_path):
    record, folder = at("0.20.3", failed(passed, HALVED), "error"), RecordFolder(folder=tmp_path)
    assert (record.status, record.notes) == ("fail", ("after that it ended in an error: why",))
    assert directions(passed, record) == ["worse"]
    folder.keep(record)
    assert folder.keep(at("0.20.3", passed, "error")) == folder.get(record.id) == record
    assert derived(record, [DEFECT]).status == "error"


@pytest.mark.parametrize(
    ("version", "cause", "status", "changes"),
    [
        ("0.20.3", "version", "fail", ["worse"]),
        ("0.21.0+abc", "version", "fail", ["worse"]),
        ("0.19.0", "version", "skip", ["worse"]),
        ("0.20.3", "stack", "skip", ["worse"]),
        ("0.20.3", "machine", "skip", []),
        ("0.20.3", "refusal", "pass", ["worse"]),
    ],
)
def test_a_feature_that_is_gone_is_a_finding_unless_the_machine_lacks_it(passed, version, cause, status, changes):
    record = at(version, passed, cause)
    assert (record.status, directions(passed, record)) == (status, changes)
    assert derived(record) == record


@pytest.mark.parametrize(("version", "status"), [("0.20.3", "fail"), ("0.15.2", "pass")])
def test_an_option_must_act_from_the_release_that_was_seen_to_honour_it(passed, version, status):
    effect = Effect(option="overlap_comm", statement="it overlaps", shown=False, required=True)
    assert at(version, passed, absent=(effect,)).status == status


@pytest.mark.parametrize("version", ["0.20.3", "0.15.2"])
def test_an_option_that_stops_acting_is_one_finding_in_any_release(passed, version):
    effect = Effect(option="overlap_comm", statement="it overlaps", shown=False, required=True)
    acting, idle = at(version, passed.replace(proofs=(effect.statement,))), at(version, passed, absent=(effect,))
    assert (directions(acting, idle), directions(idle, acting), directions(idle, idle)) == (["worse"], ["better"], [])
