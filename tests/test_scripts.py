"""`check --script` on the scripts in data/scripts."""

import json
import re
from pathlib import Path

import pytest

from commands import dsparity
from dsparity.analysis.comparison import Unwatched
from dsparity.analysis.script_checking import ScriptCheck

SCRIPTS = Path(__file__).parent / "data" / "scripts"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory with a log and a checkpoint, which must stay as they are."""
    (tmp_path / "out" / "old").mkdir(parents=True)
    for name in ("log.txt", "old/weights"):
        (tmp_path / "out" / name).write_text("kept")
    monkeypatch.chdir(tmp_path)
    yield
    left = {str(path.relative_to(tmp_path)): path.is_dir() or path.read_text() for path in tmp_path.glob("out/**/*")}
    assert left == {"out/log.txt": "kept", "out/old": True, "out/old/weights": "kept"}


def check(target, command):
    script, *words = command.split()
    return ScriptCheck(SCRIPTS / script, words).run_on(target, None, Unwatched()).scenarios[0]


@pytest.mark.parametrize(
    "command",
    [
        "engine.py --stage 3 --dtype fp16",
        "engine.py --stage 0 --clipping 0.001",
        "trainer_lora.py 2",
        pytest.param("trainer_lora.py 3", marks=pytest.mark.slow),
    ],
)
def test_a_sound_script_passes_with_all_four_measures(target, command):
    record = check(target, command)
    assert record.status == "pass", record.reason
    assert all(getattr(record.metrics, name) for name in ("max_diff", "step_seconds", "traffic_bytes", "host_bytes"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_trl(target, method):
    pytest.importorskip("trl")
    record = check(target, f"trl_training.py {method}")
    assert record.status == "pass", record.reason


@pytest.mark.parametrize(
    ("fault", "words", "reason"),
    [
        ("micro_batches_summed", "", r"^step 1: gradient"),
        (("negated_from", 6), "", r"^step 6: gradient"),
        (("negated_every", 1000), "", r"^step 11,520,001: gradient"),
        ("no_broadcast", "", r"^step 0: weight .* differs"),
        ("no_weight_decay", "", r"has the `weight_decay` that it was given"),
        (("all_scaled", 7), "--stage 0 --clipping 0.001", r"^step 1: gradient norm"),
    ],
)
def test_a_fault_of_the_engine_fails(faulty, fault, words, reason):
    record = check(faulty(fault), f"engine.py {words}")
    assert record.status == "fail"
    assert re.search(reason, record.reason), record.reason


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        ("--penalty", "unjudged", "uses the model's parameters outside the engine's forward"),
        ("--width 5", "error", "the model raises in plain PyTorch too"),
        ("--wdth 5", "error", "exited with 2: .*unrecognized arguments"),
        ("--stage 7", "error", "DeepSpeed refuses the script's config"),
    ],
)
def test_what_is_not_deepspeeds_doing_is_said_plainly(target, words, status, reason):
    record = check(target, f"engine.py {words}")
    assert record.status == status
    assert re.search(reason, record.reason), record.reason


@pytest.mark.slow
def test_the_command_fails_a_release_that_loses_gradients(tmp_path):
    done = dsparity(
        "check", "--script", SCRIPTS / "engine.py", "--deepspeed", "0.18.2", "--json", "r.json", "--", "--stage", "2"
    )
    assert done.returncode == 1, done.stderr
    (record,) = json.loads((tmp_path / "r.json").read_text())["scenarios"]
    assert "gradient" in {fault["quantity"] for fault in record["faults"]}
    assert record["reproduce"]["native"].endswith(" -- --stage 2")
