"""The pinned release raises no alarm. These runs are metered, as a user's are: some proofs are of the traffic."""

import json

import pytest

from commands import dsparity
from measuring import untimed


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("training/stage0-bf16-wire-sparse", "pass"),
        ("training/stage0-autocast-overflow-warmup-fp16-autocast", "known"),
        ("training/zero-init-chained-fp32", "known"),
    ],
)
def test_the_metered_run_raises_no_alarm(target, name, status):
    record = untimed(name, target)
    assert (record.status, record.notes) == (status, ()), record.reason


def test_ranks_that_fall_out_of_step_are_told_so_before_the_backend_can_hang(target):
    record = untimed("training/stage2-unused-on-one-rank", target)
    assert (record.status, "Detected mismatch between collectives" in record.reason) == ("known", True), record.reason


@pytest.mark.slow
def test_the_whole_suite_exits_0_and_every_listed_defect_still_shows(tmp_path):
    done = dsparity("run", "--suite", "standard", "--untimed", "--json", tmp_path / "run.json")
    assert done.returncode == 0, done.stdout
    for record in json.loads((tmp_path / "run.json").read_text())["scenarios"]:
        assert not any("no longer shows" in note for note in record["notes"]), record["id"]
        assert not (record["defects"] and record["status"] == "unjudged"), record["id"]
