"""The records of known defects, their scripts, and the matcher that names them in any training."""

import ast
import functools
import re
import sys

import pytest

from commands import run
from dsparity.defects import defect, matching
from dsparity.defects.defect import OUTPUT, SCRIPT
from dsparity.defects.matching import Situation
from dsparity.defects.releases import COVERED, PINNED, Span
from dsparity.report import findings
from dsparity.runner import expected_defects
from dsparity.runner.launcher import open_target
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.fault import Fault
from dsparity.selection import catalogue
from dsparity.versions import specs
from trials import PINNED as INSTALLED
from trials import audits
from trials import defects as upkeep

LISTED = defect.listed()
SCRIPTED = [one for one in LISTED if not one.shown_by]
#: The keys that a check can be given with nothing beside them.
CHECKED = ("zero_optimization.stage", "fp16.enabled", "bf16.enabled", "torch_autocast.", "gradient_", "optimizer.type")
FP16 = {"fp16": {"enabled": True, "loss_scale": 256}}
TINY = Fault(kind="numbers", message="", symptom="scaled", quantity="gradient", step=70, factor=2**-16)


def each(defects):
    return pytest.mark.parametrize("one", defects, ids=lambda one: one.name)


def plain_trigger(one):
    """One that a check meets with its config alone."""
    plain = (own for own in one.triggers if not (own.condition or own.habits or own.is_late or own.until))
    return next((own for own in plain if all(key.startswith(CHECKED) for key in own.config)), None)


def names(matches):
    return [match.name for match in matches]


@functools.cache
def situations():
    found = (expected_defects.situation(scenario, PINNED, "emulated") for scenario in catalogue().values())
    return list(filter(None, found))


def test_the_page_is_what_the_records_give_and_they_know_the_pinned_release():
    assert upkeep.PAGE.read_text() == findings.page(LISTED), "run `make findings`"
    assert INSTALLED == PINNED and PINNED in COVERED


@each([one for one in LISTED if one.package == "deepspeed"])
def test_a_scenario_meets_each_defect_and_its_workaround_meets_it_no_more(one):
    meeting = [own for own in situations() if any(not t.is_late for t in matching.triggers_of(one, own))]
    assert meeting and (not one.shown_by or one.shown_by in catalogue())
    for own in meeting if one.workaround_config else ():
        changed = Situation(own.settings | one.workaround_config, PINNED, habits=own.habits)
        assert all(trigger.condition for trigger in matching.triggers_of(one, changed))


def test_no_trigger_misspells_a_habit():
    had = {habit for own in situations() for habit in own.habits} | {"model.kind=user"}  # which only a check has
    words = (trigger.habits for one in LISTED if one.package == "deepspeed" for trigger in one.triggers)
    assert {name for text in words for name in re.findall(r"[^ |!]+", text)} <= had


@each(SCRIPTED)
def test_a_script_stands_alone_and_sets_its_exit_status_before_anything_can_raise(one):
    source = (one.folder / SCRIPT).read_text()
    before = ast.parse(source.partition("sys.excepthook = ")[0])
    imported = {getattr(node, "module", None) or node.names[0].name for node in before.body[1:]}
    assert "sys.excepthook = " in source and imported <= sys.stdlib_module_names
    assert "dsparity" not in source and (one.folder / OUTPUT).read_text().strip()


def test_a_script_that_breaks_exits_with_neither_0_nor_1():
    done = run([sys.executable, "-IS", defect.DATABASE / "zero-grad-keeps-gradients" / SCRIPT])
    assert (done.returncode, "No module named 'deepspeed'" in done.stderr) == (2, True)


def test_a_script_shows_its_own_defect_and_another_error_is_not_taken_for_it(target, faulty):
    one = defect.read(defect.DATABASE / "clipping-refuses-scalars")
    assert upkeep.reproduce(one, target) == upkeep.Reproduction(
        is_present=True, output=(one.folder / OUTPUT).read_text()
    )
    assert upkeep.reproduce(one, faulty(("raises", "another error"))).is_present is None


@pytest.mark.slow
@each(SCRIPTED)
def test_on_the_pinned_release_a_script_exits_as_its_record_says(one, target):
    found = upkeep.reproduce(one, target)
    assert found.is_present == one.stands, found.output
    assert not found.is_present or found.output == (one.folder / OUTPUT).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("release", sorted({one.releases[-1].introduced for one in SCRIPTED if one.releases[-1].fixed}))
def test_a_fixed_defect_shows_in_its_first_release(launcher, release):
    fixed = [one for one in SCRIPTED if one.releases[-1].fixed and one.releases[-1].introduced == release]
    with open_target(launcher, specs.resolve(release, None)) as old:
        assert [one.name for one in fixed if not upkeep.is_in(release, one, old)] == []


@pytest.mark.slow
@each([one for one in LISTED if one.workaround_config and one.stands and "cpu" in one.devices and plain_trigger(one)])
def test_a_check_names_a_defect_and_with_its_workaround_no_longer_shows_it(one, target):
    config = upkeep.example(plain_trigger(one))
    records = [
        audits.checked(own, target, metered=one.effect == "traffic") for own in (config, config | one.workaround_config)
    ]
    assert [one.name in record.defects for record in records] == [True, False], [record.reason for record in records]
    assert records[1].status in ("pass", "fail")
    assert records[1].status == "pass" or records[1].defects, records[1].reason


def test_the_matcher_loads_without_the_rest():
    code = "import sys, dsparity.defects.matching as m; m.defect.listed(); print(*sys.modules)"
    loaded = run([sys.executable, "-c", code]).stdout.split()
    assert {name.split(".")[1] for name in loaded if name.startswith("dsparity.")} == {"defects", "schemas"}
    assert "torch" not in loaded


def test_a_defect_is_named_by_its_trigger_and_pattern_whatever_the_figures():
    assert names(matching.named(Situation(FP16, PINNED), [TINY])) == ["stage0-fp16-loss-not-scaled"]
    for situation, fault in (
        (Situation(FP16 | {"zero_optimization": {"stage": 3}}, PINNED, habits=()), TINY),
        (Situation(FP16, "0.18.2", habits=()), TINY),
        (Situation(FP16, PINNED, habits=()), TINY.replace(quantity="loss")),
    ):
        assert matching.named(situation, [fault]) == []


def test_a_habit_that_is_not_known_is_a_condition():
    config, name = {"zero_optimization.stage": 2}, "zero-grad-keeps-gradients"
    [unknown] = (match for match in matching.named(Situation(config, PINNED), [TINY]) if match.name == name)
    [known] = matching.named(Situation(config, PINNED, habits={"discarded-gradients"}), [TINY])
    assert "if the loop drops a batch" in unknown.advice and (known.name, known.conditions) == (name, ())
    assert matching.named(Situation(config, PINNED, habits=()), [TINY]) == []


@pytest.mark.parametrize(
    ("config", "version", "name", "holds"),
    [
        ({"optimizer": {"type": "Muon"}}, "0.19.3", "muon-clips-its-update", True),
        ({"optimizer": {"type": "Muon"}}, "0.19.2", "muon-clips-its-update", False),
        ({"optimizer": {"type": "MUON"}, "gradient_clipping": 0}, PINNED, "muon-clips-its-update", False),
        ({"torch_autocast": {"enabled": True, "dtype": "torch.half"}}, PINNED, "autocast-scale-never-falls", True),
        ({"torch_autocast": {"enabled": False, "dtype": "fp16"}}, PINNED, "autocast-scale-never-falls", False),
        ({"zero_optimization.cpu_offload": True}, PINNED, "offload-clips-by-unedited-norm", True),
        ({"zero_optimization.zenflow": {}}, PINNED, "zenflow-scrambles-matrices", True),
    ],
)
def test_a_trigger_sees_deepspeeds_defaults_and_spellings(config, version, name, holds):
    situation = Situation({"zero_optimization": {"stage": 2}} | config, version, habits={"edit-gradients", "overflow"})
    triggers = matching.triggers_of(defect.read(defect.DATABASE / name), situation)
    assert bool(triggers) == holds


@pytest.mark.parametrize(("text", "words"), [("when = ", "Invalid value"), ('effect = "bad"', "effect")])
def test_a_bad_record_is_refused_by_its_path(tmp_path, text, words):
    (tmp_path / defect.RECORD).write_text(text)
    with pytest.raises(HarnessError, match=f"(?s){re.escape(str(tmp_path))}.*{words}"):
        defect.read(tmp_path)


@pytest.mark.parametrize(("first", "last", "broken"), [(0, 5, ()), (17, 30, ()), (17, 30, (16, 31)), (20, None, ())])
def test_one_pass_over_the_releases_finds_both_bounds_or_marks_them(first, last, broken):
    had = COVERED[first : last and last + 1]
    stated = Span(introduced=had[-1], fixed=last and COVERED[-1], unmeasured=("introduced", "fixed"))
    seen = upkeep.seen_in([stated], COVERED)
    for release in upkeep.halving(COVERED):
        if upkeep.is_in_doubt(release, seen) and COVERED.index(release) not in broken:
            seen[release] = release in had
    unmeasured = ("introduced", "fixed") if broken else ()
    wanted = Span(introduced=had[0], fixed=last and COVERED[last + 1 + bool(broken)], unmeasured=unmeasured)
    assert upkeep.spans_of(seen, COVERED) == [wanted] and len(seen) < 18
