"""The changes that the dashboard finds along a history, and which records it sets side by side."""

import random

from commands import git
from dsparity.report.dashboard.events import grouped
from dsparity.report.dashboard.stages import Stages, figures_of
from dsparity.report.dashboard.timeline import Stored, timelines
from dsparity.schemas.evidence import RULE, Evidence
from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Metrics
from dsparity.storage.results import RecordFolder
from dsparity.versions.git import Repository
from histories import events_of
from trials import synthetic


def record(number=2, **traits):
    return synthetic.record(number, random.Random(0), **traits)


def timed(seconds):
    """A step of that length, with the same Python calls."""
    return record().replace(metrics=record().metrics.replace(step_seconds=seconds, step_samples=((seconds,) * 5,) * 3))


SOUND, WRONG = record(), record(wrong=True)
CRASH = SOUND.replace(status="fail", reason="crash", faults=(Fault(kind="crash", message="crash"),), metrics=Metrics())
ERROR = SOUND.replace(status="error", reason="the disk is full", metrics=Metrics(), settled=False)


def found(history):
    return [(event.since, event.at, event.direction, event.kind) for event in events_of(history)]


def test_a_failure_is_listed_where_it_began_and_where_it_ended():
    assert found([SOUND, WRONG, WRONG, SOUND]) == [(0, 1, "worse", "parity"), (2, 3, "better", "parity")]
    assert [event.excess for event in events_of([SOUND, WRONG, SOUND])] == [5e3, 5e3]


def test_a_commit_without_a_record_widens_the_range():
    assert found([None, SOUND, None, None, WRONG]) == [(1, 4, "worse", "parity")]


def test_an_error_is_listed_once_and_hides_no_failure():
    assert found([SOUND, ERROR, ERROR, WRONG]) == [(0, 1, "worse", "lost"), (0, 3, "worse", "parity")]


def test_a_crash_hides_no_change_in_traffic():
    assert found([SOUND, CRASH, record(buckets=7)]) == [
        (0, 1, "worse", "crash"),
        (1, 2, "better", "crash"),
        (0, 2, "worse", "traffic"),
    ]


def test_a_scenario_that_was_defined_anew_is_not_compared_with_its_old_self():
    assert found([SOUND, record(buckets=7, slower=3).replace(workload=SOUND.workload | {"steps": 9})]) == []


def test_what_a_stricter_rule_finds_is_no_change_but_figures_are_still_compared():
    earlier = SOUND.replace(evidence=Evidence(rule=RULE - 1), fingerprint="as it was then")
    assert found([earlier, WRONG, SOUND]) == [(1, 2, "better", "parity")]
    assert found([earlier, record(buckets=7)]) == [(0, 1, "worse", "traffic")]


def test_a_slowdown_with_more_python_calls_is_listed_once_as_confirmed():
    events = events_of([SOUND] * 4 + [record(slower=2)] * 4)
    event = next(one for one in events if one.measure == "step_seconds")
    assert len(grouped(events)) == 1
    assert (event.since, event.at, event.kind, event.confirmed, round(event.factor, 6)) == (3, 4, "time", True, 2)


def test_more_work_is_listed_whatever_the_clock_says():
    def counted(**figures):
        return SOUND.replace(metrics=SOUND.metrics.replace(**figures))

    calls = SOUND.metrics.python_calls
    history = [SOUND, counted(python_calls=round(1.13 * calls)), *(counted(step_work=n) for n in (1000, 1010, 1040))]
    assert [(one.at, one.measure) for one in events_of(history)] == [(1, "python_calls"), (4, "step_work")]


def test_a_step_that_only_the_clock_saw_is_unconfirmed():
    chance = random.Random(1)
    (event,) = events_of([timed(level * chance.gauss(1, 0.04)) for level in [1] * 12 + [1.5] * 12])
    assert (event.since, event.at, event.direction, event.confirmed) == (11, 12, "worse", False)
    assert "1.5 times as long" in event.reason


def test_a_creep_is_one_change_over_its_whole_range():
    def holding(size):
        return SOUND.replace(metrics=SOUND.metrics.replace(tensor_bytes=round(size)))

    sizes = [1e6] * 3 + [1e6 * 1.03**step for step in range(1, 41)]
    (event,) = events_of([holding(size) for size in [*sizes, *[sizes[-1]] * 3]])
    assert (event.since, event.at, event.gradual, round(event.factor, 2)) == (2, 42, True, 3.26)
    assert found([holding(1e6 * (1.03 if step % 2 else 1)) for step in range(40)]) == []
    assert [one.gradual for one in events_of([holding(size) for size in (1e6, 1.03e6, 2e6, 2.03e6)])] == [False]


def test_small_steps_on_the_clock_add_up():
    events = events_of([timed(1.15 ** (step // 10)) for step in range(40)])
    assert events and all(one.direction == "worse" and not one.confirmed for one in events)


def test_noise_and_an_outlier_are_no_step():
    chance = random.Random(2)
    assert found([timed(chance.gauss(1, 0.08)) for _ in range(60)]) == []
    assert found([timed(level) for level in [1] * 10 + [9] + [1] * 10]) == []


def test_one_cause_is_one_entry_and_the_newest_comes_first():
    histories = [[record(one), record(one, buckets=9), record(one, buckets=9, wrong=True)] for one in range(40)]
    entries = grouped(event for history in histories for event in events_of(history))
    assert [(one["at"], one["kind"], len(one["changes"])) for one in entries] == [(2, "parity", 40), (1, "traffic", 40)]


def test_stages_are_compared_only_where_all_else_is_the_same():
    placement = SOUND.provenance.placement.replace(ranks=4)
    on_four = record(1).replace(id="zero/four", provenance=SOUND.provenance.replace(placement=placement))
    older = record(3).replace(workload={key: one for key, one in record(3).workload.items() if key != "clipping"})
    stages = Stages()
    for one in (older, record(0), on_four, record(5)):
        stages.add([figures_of(one), figures_of(one if one is older else CRASH)], one)
    assert [[one["id"] for one in group] for group in stages.at(0)] == [[record(0).id, older.id]]
    assert stages.at(1)[0][0] == {"id": record(0).id, "stage": 0, "status": "fail"}


def test_each_branch_is_a_timeline_of_its_own(tmp_path):
    def commit(subject):
        git(tmp_path, "commit", "--allow-empty", "--message", subject)
        return git(tmp_path, "rev-parse", "HEAD")

    git(tmp_path, "init", "--initial-branch", "main")
    root, _, tip = commit("root"), commit("not measured"), commit("tip\u2028of main")
    git(tmp_path, "switch", "--create", "side", root)
    side = commit("side")
    record_folder = RecordFolder(folder=tmp_path)
    stored = [
        Stored("both", {}, dict.fromkeys([root, tip, side], record_folder)),
        Stored("one", {}, dict.fromkeys([root, side], record_folder)),
    ]

    lines = timelines(Repository(tmp_path, "fork"), ["main", "side"], stored)

    assert [(one.series.name, one.branch, [(c.subject, c.position) for c in one.commits]) for one in lines] == [
        ("both", "main", [("root", 0), ("tip\u2028of main", 2)]),
        ("both", "side", [("root", 0), ("side", 1)]),
        ("one", "side", [("root", 0), ("side", 1)]),
    ]
