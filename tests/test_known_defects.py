from fnmatch import fnmatchcase

import pytest

from dsparity.catalogue import known_defects
from dsparity.catalogue.known_defects import KnownDefect
from dsparity.catalogue.selection import catalogue
from dsparity.records.verdict import Fault
from dsparity.runner.measure import measure

DEFECT = KnownDefect(name="halved", scenarios=("zero/*",), devices=("cpu",), since="0.20.0", fails_with="scaled by 0.5")


@pytest.fixture(scope="module")
def passed(rig):
    return measure(catalogue()["zero/stage0-fp32-mlp-torch-adam"], rig)


def failed(record, *messages):
    return record.but(
        status="fail", reason=messages[0], faults=tuple(Fault(kind="numbers", message=text) for text in messages)
    )


def test_the_listed_failure_is_known(passed):
    assert known_defects.apply(failed(passed, "w is scaled by 0.5"), (DEFECT,)).status == "known"


@pytest.mark.parametrize(
    "change", [{"since": "0.20.4"}, {"fixed_in": "0.20.3"}, {"devices": ("cuda",)}, {"scenarios": ("offload/*",)}]
)
def test_it_is_a_failure_outside_what_the_entry_covers(passed, change):
    assert known_defects.apply(failed(passed, "w is scaled by 0.5"), (DEFECT.but(**change),)).status == "fail"


def test_a_second_fault_behind_the_listed_one_fails(passed):
    record = known_defects.apply(failed(passed, "w is scaled by 0.5", "b has NaN"), (DEFECT,))
    assert (record.status, record.reason) == ("fail", "b has NaN")
    assert "not how the known defect halved fails" in record.notes[0]


def test_a_defect_that_stops_showing_is_reported(passed):
    record = known_defects.apply(passed, (DEFECT,))
    assert record.status == "pass"
    assert "halved no longer shows" in record.notes[0]


def test_one_of_two_defects_that_stops_showing_is_reported(passed):
    record = known_defects.apply(
        failed(passed, "w is scaled by 0.5"), (DEFECT, DEFECT.but(name="other", fails_with="NaN"))
    )
    assert (record.status, record.reason) == ("known", "halved: w is scaled by 0.5")
    assert "other no longer shows" in record.notes[0]


@pytest.mark.parametrize("defect", known_defects.DEFECTS, ids=lambda defect: defect.name)
def test_every_entry_names_a_scenario(defect):
    assert all(any(fnmatchcase(name, glob) for name in catalogue()) for glob in defect.scenarios)
