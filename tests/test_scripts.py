"""`check --script` on the scripts in data/scripts."""

import json
import re
from pathlib import Path

import pytest

from commands import dsparity
from dsparity.analysis.comparison import Unwatched
from dsparity.analysis.script_checking import ScriptCheck
from dsparity.runner.launcher import open_target
from dsparity.versions import specs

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
        "engine.py --stage 0 --clipping 0.001 --penalty",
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
        ("micro_batches_summed", "", r"^step 1: gradient of \S+ is scaled by 4"),
        (("negated_from", 20), "", r"^step 20: gradient"),
        ("no_broadcast", "", r"^step 0: weight .* is not what rank 0's model was given"),
        ("no_weight_decay", "", r"has `weight_decay` 0.0, and was given 0.01"),
        (("all_scaled", 7), "--stage 0 --clipping 0.001", r"^step 1: gradient of \S+ is scaled by 8"),
    ],
)
def test_a_fault_of_the_engine_fails(faulty, fault, words, reason):
    record = check(faulty(fault), f"engine.py {words}")
    assert record.status == "fail"
    assert re.search(reason, record.reason), record.reason


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        ("--width 5", "error", r"the script raised RuntimeError: mat1 and mat2 .*engine.py:\d+: loss = "),
        ("--wdth 5", "error", "exited with 2: .*unrecognized arguments"),
        ("--stage 7", "error", "DeepSpeed refuses the script's config"),
    ],
)
def test_what_is_not_deepspeeds_doing_is_said_plainly(target, words, status, reason):
    record = check(target, f"engine.py {words}")
    assert record.status == status
    assert re.search(reason, record.reason), record.reason


def test_a_weight_that_is_read_while_partitioned_fails_with_its_line(target):
    record = check(target, "engine.py --stage 3 --bare-head")
    assert record.status == "fail"
    assert re.search(r"weight of 5.weight is partitioned .*engine.py:\d+: return hidden @", record.reason), (
        record.reason
    )


def test_a_limit_that_accelerate_ignores_fails_and_says_what_to_do(target):
    record = check(target, "accelerate_loop.py 0.01")
    assert (record.status, "asks for 0.01, but the engine clips at 1" in record.reason) == ("fail", True)
    assert 'set "gradient_clipping": 0.01 in DeepSpeed\'s config' in record.notes


def test_it_tells_how_far_it_has_come(target):
    class Listening(Unwatched):
        def note(self, text):
            told.append(text)

    told = []
    ScriptCheck(SCRIPTS / "engine.py", []).run_on(target, None, Listening())
    assert any(re.fullmatch(r"\d+ steps? checked", one) for one in told), told


@pytest.mark.slow
def test_lightning_gets_a_verdict_without_a_gpu(launcher):
    with open_target(launcher, specs.resolve("lightning==2.6.6", None)) as target:
        record = check(target, "lightning_loop.py")
    assert record.status == "pass", record.reason


@pytest.mark.slow
def test_an_adapter_that_an_old_peft_saves_empty_fails(launcher):
    with open_target(launcher, specs.resolve("transformers==4.49.0,peft==0.15.0", None)) as target:
        record = check(target, "trainer_lora.py 3")
    assert re.search(r"saved weight of \S+ is empty in \S+adapter_model.safetensors", record.reason), record.reason


@pytest.mark.slow
def test_the_command_fails_a_release_that_loses_gradients(tmp_path):
    done = dsparity(
        "check", "--script", SCRIPTS / "engine.py", "--deepspeed", "0.18.2", "--json", "r.json", "--", "--stage", "2"
    )
    assert done.returncode == 1, done.stderr
    (record,) = json.loads((tmp_path / "r.json").read_text())["scenarios"]
    assert "gradient" in {fault["quantity"] for fault in record["faults"]}
    assert record["reproduce"]["native"].endswith(" -- --stage 2")


@pytest.mark.parametrize("call", ["engine(torch.ones(2), labels=1)", "with deepspeed.zero.Init(): torch.nn.Linear(2)"])
def test_wrong_arguments_that_deepspeed_only_passes_on_are_the_scripts_error(target, tmp_path, call):
    (tmp_path / "wrong.py").write_text(
        "import deepspeed, torch\n"
        "model = torch.nn.Linear(2, 2)\n"
        "config, optimizer = {'train_micro_batch_size_per_gpu': 1}, torch.optim.SGD(model.parameters())\n"
        "engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]\n"
        f"{call}\n"
    )
    record = check(target, str(tmp_path / "wrong.py"))
    assert record.status == "error"
    assert re.search(r"the script raised TypeError: .*argument.*wrong.py:5", record.reason), record.reason
