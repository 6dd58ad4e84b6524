"""The gate's reasoning and reports, on variations of one real record."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from junitparser import JUnitXml

from dsparity.analysis import acknowledgements, search, timing
from dsparity.analysis.acknowledgements import Acknowledgement
from dsparity.analysis.changes import compare_records
from dsparity.analysis.checking import Outcome
from dsparity.analysis.comparison import Comparison
from dsparity.analysis.contrast import Contrast
from dsparity.report import comparison as terminal
from dsparity.report import junit, markdown, outline
from dsparity.schemas.errors import UsageError
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.verdicts import excuses
from trials import PINNED

DATA = Path(__file__).parent / "data"
PASS = Record.model_validate_json((DATA / "passing.record").read_text())
#: Milliseconds, from launches in which a release stepped in turn with itself on a busy machine.
LAUNCHES = json.loads((DATA / "turns.json").read_text())


def failing(*faults, status="fail"):
    return PASS.replace(status=status, reason=faults[0].message, faults=faults)


def wrong(quantity="gradient", symptom="scaled", factor=1.01, excess=100.0, tensor="head.weight"):
    how = {"scaled": f"is scaled by {factor}", "wrong": "is wrong"}[symptom]
    message = f"step 1: {quantity} of {tensor} {how} (relative error 0.01, allowed 1e-4)"
    return Fault(kind="numbers", message=message, quantity=quantity, tensor=tensor, excess=excess, symptom=symptom)


def crash(text="KeyError: 'x'"):
    exception, _, error = text.partition(": ")
    return Fault(
        kind="crash", message=f"crash: rank 0 raised {text}", symptom="exception", exception=exception, error=error
    )


def having(**metrics):
    return PASS.replace(metrics=PASS.metrics.replace(**metrics))


def comparison_of(*pairs, acknowledged=(), unmeasured=()):
    named = [[record.replace(id=f"zero/case{number}") for record in pair] for number, pair in enumerate(pairs)]
    contrasts = [Contrast(base=base, head=head, changes=compare_records(base, head)) for base, head in named]
    return Comparison.of(contrasts, acknowledged, unmeasured)


FAIL, KNOWN, CRASH = failing(wrong()), failing(wrong(), status="known"), failing(crash())
SKIP, UNJUDGED, ERROR = (PASS.replace(status=status, reason="why") for status in ("skip", "unjudged", "error"))
LEAK = Fault(kind="memory", message="leak: live tensors grow by 9,000 bytes a step", excess=9.0, symptom="leak")


@pytest.mark.parametrize(
    ("base", "head", "expected", "exit_code"),
    [
        (PASS, PASS, "", 0),
        (PASS, FAIL, "worse parity", 1),
        (PASS, KNOWN, "worse parity", 1),
        (PASS, CRASH, "worse crash", 1),
        (PASS, failing(Fault(kind="hang", message="hang")), "worse crash", 1),
        (PASS, failing(Fault(kind="nan", message="NaN")), "worse parity", 1),
        (PASS, failing(wrong(), LEAK), "worse parity, worse memory", 1),
        (PASS, SKIP, "worse lost", 1),
        (PASS, UNJUDGED, "worse lost", 1),
        (KNOWN, SKIP, "worse lost", 1),
        (UNJUDGED, SKIP, "worse lost", 1),
        (PASS, ERROR, "worse lost", 2),
        (ERROR, PASS, "", 2),
        (ERROR, FAIL, "new parity", 2),
        (UNJUDGED, UNJUDGED, "", 2),
        (UNJUDGED, FAIL, "worse parity", 1),
        (UNJUDGED, PASS, "better lost", 0),
        (SKIP, SKIP, "", 2),
        (SKIP, PASS, "new parity", 0),
        (SKIP, KNOWN, "new parity", 0),
        (SKIP, FAIL, "worse parity", 1),
        (FAIL, PASS, "better parity", 0),
        (CRASH, UNJUDGED, "better crash", 2),
        (FAIL, UNJUDGED, "", 2),
        (FAIL, FAIL, "standing parity", 0),
        (KNOWN, KNOWN, "standing parity", 0),
        (KNOWN, FAIL, "standing parity", 0),
        (CRASH, KNOWN, "standing parity", 0),
        (CRASH, failing(crash("OSError")), "standing crash", 2),
        (FAIL, CRASH, "worse crash", 1),
        (CRASH, FAIL, "worse parity", 1),
        (FAIL, failing(wrong(excess=200.0)), "standing parity", 0),
        (FAIL, failing(wrong(excess=1000.0)), "worse parity", 1),
        (FAIL, failing(wrong(), wrong("update")), "worse parity", 1),
        (KNOWN, failing(wrong(symptom="wrong")), "worse parity", 1),
        (failing(crash(), status="known"), failing(crash("OSError")), "worse crash", 1),
    ],
)
def test_a_change_of_verdict(base, head, expected, exit_code):
    assert ", ".join(f"{change.direction} {change.kind}" for change in compare_records(base, head)) == expected
    assert comparison_of((base, head)).exit_code == exit_code


@pytest.mark.parametrize(("base", "head"), [(FAIL, UNJUDGED), (PASS, SKIP.replace(settled=False))])
def test_a_verdict_that_is_lost_does_not_pass_among_others(base, head):
    found = comparison_of((PASS, PASS), (base, head))
    assert (found.exit_code, found.mended) == (2, ())
    assert found.why_no_verdict == "zero/case1 was judged on BASE, but not on HEAD: why"
    told = [(one.scenarios, one.lines) for section in outline.sections(found) for one in section.entries]
    assert (("zero/case1",), ("why",)) in told


def test_a_listed_defect_whose_figures_no_longer_fit_is_a_finding():
    where = PASS.provenance.replace(deepspeed=PASS.provenance.deepspeed.replace(version=PINNED))
    known = KNOWN.replace(config={"fp16.enabled": True}, defects=("stage0-fp16-loss-not-scaled",), provenance=where)
    head = known.replace(status="fail", defects=(), faults=(wrong(factor=1.02, excess=200.0),))
    assert known.defects[0] in [match.name for match in excuses.of(head)]
    assert [change.direction for change in compare_records(known, head)] == ["worse"]


@pytest.mark.parametrize(
    ("measure", "base", "same", "worse", "kind"),
    [
        ("traffic_bytes", 10**9, 10**9, 10**9 + 1, "traffic"),
        ("traffic_calls", 0, 0, 1, "traffic"),
        ("state_bytes", 1_000_000, 1_009_000, 1_011_000, "memory"),
        ("tensor_bytes", 1_000_000, 1_049_000, 1_051_000, "memory"),
        ("tensor_bytes", 100, 4_000, 5_000, "memory"),
        ("gathered_share", 0.1, 0.14, 0.16, "memory"),
        ("growth_bytes", 0, 8, 2_000, "memory"),
        ("gpu_bytes", 2**30, 2**30 + 30 * 2**20, 2**30 + 34 * 2**20, "memory"),
        ("host_bytes", 400 * 10**6, 520 * 10**6, 550 * 10**6, "memory"),
    ],
)
def test_a_cost_counts_beyond_its_margin_and_a_fall_is_shown(measure, base, same, worse, kind):
    def changes(was, now):
        found = compare_records(having(**{measure: was}), having(**{measure: now}))
        return [(change.direction, change.kind, change.measure, change.base, change.head) for change in found]

    assert changes(base, same) == changes(same, base) == changes(None, worse) == changes(base, None) == []
    assert changes(base, worse) == [("worse", kind, measure, base, worse)]
    assert changes(worse, base) == [("better", kind, measure, worse, base)]


def test_a_figure_is_compared_only_with_one_that_was_taken_in_the_same_way():
    def peak(size, rule):
        return having(tensor_bytes=size).replace(evidence=PASS.evidence.replace(rule=rule))

    found = [compare_records(peak(10**6, was), peak(2 * 10**6, now)) for was, now in ((3, 4), (4, 5), (5, 6))]
    assert list(map(len, found)) == [1, 0, 1]
    assert compare_records(having(gpu_bytes=1, gpu_note="own"), having(gpu_bytes=2**30, gpu_note="above idle")) == ()


def test_stored_times_count_only_when_the_calls_moved_with_them():
    def timed(seconds, calls):
        return having(step_seconds=seconds, step_samples=((seconds,) * 5,) * 3, python_calls=calls)

    assert compare_records(timed(0.05, 1000), timed(0.6, 1000)) == ()
    [calls] = compare_records(timed(0.05, 1000), timed(0.055, 44_000))
    assert (calls.direction, calls.measure) == ("worse", "python_calls")
    both = compare_records(timed(0.05, 1000), timed(0.6, 44_000))
    assert {(one.direction, one.kind, one.base, one.head) for one in both} == {
        ("worse", "time", 0.05, 0.6),
        ("worse", "time", 1000, 44_000),
    }


def outcomes(factor, among=1, spread=0.0, tries=100):
    chance, counts = random.Random(0), Counter()
    for _ in range(tries):
        launches, verdict = [], None
        while verdict is None:
            base, head = chance.sample(chance.choice(LAUNCHES), 2)
            luck = chance.lognormvariate(0, spread)
            launches.append((base, [seconds * factor * luck * chance.lognormvariate(0, spread) for seconds in head]))
            verdict = timing.judge("zero/any", launches, among=among)
        assert verdict.outcome == "same" or verdict.launches >= timing.FEWEST_LAUNCHES
        counts[verdict.outcome] += 1
    return counts


def test_recorded_noise_raises_no_alarm_and_hides_no_slowdown():
    assert outcomes(1.0, tries=200)["slower"] <= 1
    assert outcomes(1.2, among=30)["slower"] >= 90
    assert outcomes(0.5)["faster"] == 100


def test_a_very_noisy_machine_is_inconclusive():
    counts = outcomes(1.15, among=30, spread=1.0)
    assert counts.most_common(1)[0][0] == "inconclusive"
    assert counts["slower"] <= 3


def test_one_wild_launch_is_no_alarm():
    steady = ([1.0] * 10, [1.0] * 10)
    launches = [([1.0] * 10, [5.0] * 10)]
    while (verdict := timing.judge("zero/any", launches)) is None:
        launches.append(steady)
    assert (verdict.outcome, verdict.ratio) == ("same", 1.0)


def test_one_cause_reads_as_one_entry_and_the_worse_come_first(capsys):
    hows = (("scaled", 1.01), ("scaled", 1.0099), ("wrong", None))
    broken = [
        (PASS, failing(wrong("gradient", *hows[number % 3], tensor=f"layer{number}.bias"))) for number in range(40)
    ]
    comparison = comparison_of((KNOWN, KNOWN), (CRASH, PASS), (PASS, CRASH), *broken)

    terminal.show(comparison)

    for text in (capsys.readouterr().out, markdown.render(comparison).replace("**", "")):
        marks = ["Worse", "wrong numbers (parity): 40 scenarios", "crash: ", "Fixed or cheaper", "Broken on both sides"]
        assert sorted(marks, key=text.index) == marks
        assert text.count("repeat: ") == 2
        assert (text.count("1.01 "), text.count("1.0099"), text.count("is wrong")) == (2, 0, 1)
        assert "43 scenarios: 41 worse, 1 fixed or cheaper, 1 broken on both sides" in text


def test_an_errors_text_stays_text(capsys):
    text = "``<img src=x> @team [red]\x1b[2J\x00\n# title"
    comparison = comparison_of((PASS, failing(crash(text))))

    terminal.show(comparison)

    assert "``<img src=x> @team [red]?[2J?" in capsys.readouterr().out
    assert "  - ``` pass -> fail: crash: rank 0 raised ``<img src=x> @team [red]?[2J? # title ```\n" in markdown.render(
        comparison
    )
    [[case]] = JUnitXml.fromstring(junit.of_comparison(comparison))
    assert "<img src=x>" in case.result[0].message


def test_markdown_fits_a_comment():
    causes = ("".join(random.Random(number).choices("abcdefgh", k=2000)) for number in range(200))
    text = markdown.render(comparison_of(*((PASS, failing(crash(cause))) for cause in causes)))
    assert len(text) < 65_536
    assert "200 worse" in text and text.endswith("The JSON has it all.\n")


def test_junit_passes_only_what_passed():
    pairs = [(PASS, PASS), (PASS, FAIL), (ERROR, PASS), (KNOWN, KNOWN), (SKIP, SKIP)]
    comparison = comparison_of(*pairs, unmeasured=["zero/later"])
    [suite] = JUnitXml.fromstring(junit.of_comparison(comparison))
    results = [type(case.result[0]).__name__ if case.result else None for case in suite]
    assert results == [None, "Failure", "Error", "Skipped", "Skipped", "Error"]
    assert comparison_of((PASS, PASS), unmeasured=["zero/later"]).exit_code == 2


def test_an_acknowledgement_covers_its_kind_and_size_only(tmp_path, capsys):
    file = tmp_path / "acknowledged.toml"
    file.write_text('[[change]]\nscenario = "zero/*"\nkind = "traffic"\nreason = "A norm is reduced."\nup_to = 1.5\n')
    accepted = acknowledgements.read(file)
    base, more, far_more = (having(traffic_calls=calls) for calls in (8, 9, 13))

    comparison = comparison_of((base, more), acknowledged=accepted)
    terminal.show(comparison)

    assert (comparison.exit_code, comparison.findings, comparison.unused_acknowledgements) == (0, (), ())
    assert "8 calls -> 9 calls (+12.5%): more calls\n    because: A norm is reduced." in capsys.readouterr().out
    assert comparison_of((base, far_more), acknowledged=accepted).exit_code == 1
    other = comparison_of((PASS, FAIL), acknowledged=accepted)
    assert (other.exit_code, other.unused_acknowledgements) == (1, accepted)
    lost = Acknowledgement(scenario="*", kind="lost", reason="Removed.")
    assert comparison_of((PASS, ERROR), acknowledged=[lost]).exit_code == 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"[[change]", "is not TOML"),
        (b"\xff", "is not TOML"),
        (b"[[changes]]", "has 'changes'"),
        (b"[change]", r"only \[\[change\]\] tables"),
        (b"change = [1]", "change 1: "),
        (b'[[change]]\nscenario = "*"\nkind = "time"', "reason: Field required"),
        (b'[[change]]\nscenario = "*"\nkind = "time"\nreason = " "', "reason: String should have"),
        (b'[[change]]\nscenario = "*"\nkind = "speed"\nreason = "x"', "kind: .*'time'"),
        (b'[[change]]\nscenario = "*"\nkind = "time"\nreason = "x"\nupto = 2', "upto: Extra"),
        (b'[[change]]\nscenario = "*"\nkind = "crash"\nreason = "x"\nup_to = 2', "not for crash"),
    ],
)
def test_a_bad_acknowledgement_is_refused(tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        acknowledgements.read(tmp_path / "file")


@given(st.data(), st.integers(2, 200))
def test_the_search_brackets_the_first_bad_commit_as_closely_as_it_can(data, count):
    first_bad = data.draw(st.integers(1, count - 1))
    untestable = data.draw(st.sets(st.integers(1, count - 1))) - {count - 1}
    asked = []

    def test(position):
        asked.append(position)
        return "untestable" if position in untestable else "bad" if position >= first_bad else "good"

    testable = set(range(count)) - untestable
    assert search.narrow(count, test) == (
        max(position for position in testable if position < first_bad),
        min(position for position in testable if position >= first_bad),
    )
    assert len(set(asked)) == len(asked)
    assert untestable or len(asked) <= (count - 2).bit_length()


def test_a_change_names_the_defect_that_its_failure_looks_like():
    [change] = compare_records(PASS, failing(wrong()).replace(defects=("stage2-loses-micro-batches",)))
    assert outline.describe(change).endswith("stage2-loses-micro-batches (since 0.17.6, fixed in 0.18.3)")


@pytest.mark.parametrize(("head", "code"), [(10_261, 0), (11_000, 1)])
def test_a_check_is_told_of_any_more_traffic_and_stopped_only_by_much(head, code):
    findings = compare_records(having(traffic_bytes=10_260), having(traffic_bytes=head))
    assert findings and Outcome(scenarios=(PASS,), adjustments=(), findings=findings).exit_code == code
