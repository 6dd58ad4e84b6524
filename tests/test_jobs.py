"""`--jobs`: what may share the machine, and that sharing it changes no result."""

import json
import threading
import time
from pathlib import Path

import pytest

from commands import dsparity
from dsparity.runner import scheduling
from measuring import untimed

NAMES = [f"zero/stage{stage}-fp32-mlp-torch-adam" for stage in (1, 2, 3)]


def test_results_are_the_same_for_any_number_of_jobs(target):
    def results(count):
        records = scheduling.side_by_side(lambda name: untimed(name, target), NAMES, count)
        return {one.id: (one.status, one.margins, one.metrics.max_diffs, one.metrics.traffic) for one in records}

    assert results(1) == results(2)


def test_a_job_that_wants_the_machine_has_it_alone_and_the_others_share_it():
    inside, company, both_in = set(), {}, threading.Barrier(2, timeout=60)

    def job(number):
        with scheduling.machine(alone=number % 3 == 2):
            inside.add(number)
            if number < 2:
                both_in.wait()
            time.sleep(0.01)
            company[number] = inside - {number}
            inside.remove(number)

    list(scheduling.side_by_side(job, range(30), 2))
    assert len(company) == 30
    assert [
        number for number, others in company.items() if others and 2 in {one % 3 for one in (number, *others)}
    ] == []


def test_a_job_that_misses_its_deadline_beside_others_is_tried_again_alone(faulty):
    """The hang ends when the second try begins, as load would."""
    target = faulty("hang", stage=1).with_settings(timeout=6)

    def notify(note):
        if note == "trying again alone":
            faulty()

    records = list(scheduling.side_by_side(lambda name: untimed(name, target, notify), NAMES[:2], 2))
    assert [record.status for record in records] == ["pass", "pass"]
    (retried,) = [record for record in records if record.id == NAMES[0]]
    assert retried.notes == ("a first try, beside other jobs, ended in hang: rank 0 and rank 1 did not finish in 6 s",)


def test_an_error_in_one_job_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(scheduling.side_by_side(lambda number: 1 / number, [1, 0, 2], 2))


@pytest.mark.parametrize(
    ("cores", "gpus", "asked", "exclusive", "count"),
    [
        (1, 0, None, False, 1),
        (2, 0, None, False, 2),
        (8, 0, None, False, 5),
        (64, 0, None, False, 10),
        (64, 4, None, False, 2),
        (64, 1, None, False, 1),
        (2, 0, 3, False, 3),
        (64, 4, 3, True, 1),
    ],
)
def test_the_default_is_what_cores_memory_and_gpus_allow(launcher, monkeypatch, cores, gpus, asked, exclusive, count):
    monkeypatch.setattr(scheduling, "_CGROUP", Path("/absent"))
    memory = scheduling.psutil.virtual_memory()._replace(available=30 * 2**30)
    monkeypatch.setattr(scheduling.psutil, "virtual_memory", lambda: memory)
    host = launcher.replace(
        hardware=launcher.hardware.replace(cores=cores),
        gpus=("NVIDIA H100",) * gpus,
        exclusive=exclusive,
        settings=launcher.settings.replace(device="cuda" if gpus else "cpu", jobs=asked),
    )
    assert scheduling.job_count(host) == count


@pytest.mark.parametrize(("cpu", "memory", "count"), [("400000 100000", "max", 3), ("max 100000", str(3 * 2**30), 1)])
def test_a_containers_limits_count(launcher, monkeypatch, tmp_path, cpu, memory, count):
    (tmp_path / "cpu.max").write_text(cpu)
    (tmp_path / "memory.max").write_text(memory)
    monkeypatch.setattr(scheduling, "_CGROUP", tmp_path)
    assert scheduling.job_count(launcher.replace(hardware=launcher.hardware.replace(cores=64))) == count


@pytest.mark.slow
def test_track_measures_side_by_side_once_asv_has_saved_its_benchmarks(tmp_path):
    done = dsparity("track", "0.20.3", "-k", NAMES[0], "-k", NAMES[1], "--jobs", 2, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    records = [json.loads(file.read_text()) for file in tmp_path.rglob("*.record")]
    assert [(one["status"], len(one["metrics"]["step_samples"])) for one in records] == [("pass", 3)] * 2
    saved = (tmp_path / "results" / "benchmarks.json").stat().st_mtime
    assert all(saved <= file.stat().st_mtime for file in tmp_path.rglob("*.record"))
