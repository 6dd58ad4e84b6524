import functools
import json
import re
import shlex
from pathlib import Path

import pytest

import dsparity as package
from checks import STAGE_3, check
from commands import DSPARITY, dsparity, run
from dsparity.analysis import checking
from dsparity.analysis.comparison import Comparison, Unwatched
from dsparity.analysis.contrast import Contrast, contrast
from dsparity.cli.run import exit_code
from dsparity.configs import given, models, project, vetting
from dsparity.configs.setup import Setup
from dsparity.report.check import summary
from dsparity.runner.measure import measure
from dsparity.schemas.errors import UsageError
from dsparity.selection import catalogue
from measuring import open_release
from trials import audits

SAMPLES = Path(__file__).parent / "data" / "configs"


@pytest.fixture(scope="module")
def old(launcher):
    with open_release(launcher, "0.18.2") as target:
        yield target


@pytest.fixture(scope="module")
def new(launcher):
    with open_release(launcher, "0.18.3") as target:
        yield target


@pytest.mark.slow
def test_the_command_fails_a_release_that_loses_gradients_and_names_the_settings(tmp_path):
    config = tmp_path / "my config.json"
    config.write_bytes((SAMPLES / "commented.json").read_bytes())
    done = dsparity("check", config.name, "--deepspeed", "0.18.2", "--json", "out.json", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert "reduce_bucket_size: 200000000 -> " in done.stdout
    (record,) = json.loads((tmp_path / "out.json").read_text())["scenarios"]
    assert (record["id"], record["status"]) == ("check/my-config", "fail")
    assert record["explanation"]["needs"] == ["stage 2", "accumulation"]
    assert shlex.split(record["reproduce"]["native"])[:5] == ["dsparity", "check", str(config), "--deepspeed", "0.18.2"]
    assert f"source={config}" in record["reproduce"]["docker"]


@pytest.mark.slow
def test_the_next_release_fixes_it_and_resumes_the_older_ones_checkpoint(new, old, model_file):
    outcome = check(new, SAMPLES / "commented.json", f"{model_file}:build", base=old)
    assert [one.status for one in (*outcome.base_scenarios, *outcome.scenarios)] == ["fail", "pass", "pass"]
    assert outcome.scenarios[1].description == "A checkpoint saved by 0.18.2 and resumed on 0.18.3"
    assert "--deepspeed 0.18.3 --against 0.18.2" in outcome.scenarios[1].reproduce["native"]
    assert not [finding for finding in outcome.findings if finding.measure == "status"]


@pytest.mark.slow
def test_that_release_divides_twice_by_the_accumulation_where_a_model_returns_its_logits(new):
    """Its hook on every output scales the loss's gradient, and then the logits' again."""
    (record,) = check(new, {"gradient_accumulation_steps": 4}).scenarios
    assert "is scaled by 0.25 " in record.reason
    assert record.explanation.needs == ("accumulation",)


def test_a_version_that_went_wrong_before_it_saved_is_not_blamed_on_the_one_that_resumes(target, faulty):
    record = measure(catalogue()["training/stage2-resume"], target, timed=False, saver=faulty("nan"))
    assert (record.status, record.faults) == ("unjudged", ()), record.reason


def test_an_upgrade_that_only_costs_more_is_said_to_train_rightly(target, faulty, model_file):
    outcome = check(faulty(("extra_collective", 4)), STAGE_3, f"{model_file}:build", base=target)
    assert outcome.exit_code == 1
    assert "as plain PyTorch does and resumes the other's checkpoint, but costs more: traffic" in summary(outcome)


def test_a_default_of_the_optimizers_that_has_changed_is_found(faulty, model_file, monkeypatch):
    monkeypatch.setattr(checking, "measure", functools.partial(measure, timed=False))
    monkeypatch.setattr(checking, "explain", lambda *_: None)
    config, statuses = {"zero_optimization": {"stage": 2}, "gradient_clipping": 0}, []
    for params in ({}, {"weight_decay": 0}):
        config["optimizer"] = {"type": "AdamW", "params": params}
        statuses += [check(faulty("another_default_decay"), config, f"{model_file}:build").scenarios[0].status]
    assert statuses == ["fail", "pass"]


def test_an_fp16_check_has_a_step_that_overflows(target, faulty, model_file, monkeypatch):
    monkeypatch.setattr(checking, "measure", functools.partial(measure, timed=False))
    monkeypatch.setattr(checking, "explain", lambda *_: None)
    config = {"zero_optimization": {"stage": 2}, "gradient_clipping": 0, "scheduler": {"type": "LRRangeTest"}}
    halved, model = config | {"fp16": {"enabled": True}}, f"{model_file}:build"
    assert check(target, halved, model).exit_code == 0
    assert "step 8: update of" in summary(check(faulty("schedule_moves_in_a_skipped_step"), halved, model))
    autocast = config | {"torch_autocast": {"enabled": True, "dtype": "float16"}}
    assert "known defect autocast-scale-never-falls" in summary(check(target, autocast, model))


@pytest.mark.slow
def test_an_fp16_check_finds_ranks_that_keep_an_overflow_to_themselves(launcher, new, old):
    config = {"zero_optimization": {"stage": 1}, "fp16": {"enabled": True}, "gradient_clipping": 0}
    with open_release(launcher, "0.17.6") as target:
        for is_dealt in (False, True):  # round robin lays the first gradient across both shards
            zero = {"zero_optimization": {"stage": 1, "round_robin_gradients": is_dealt}}
            assert "out of step" in check(target, config | zero).scenarios[0].reason
    assert [one.status for one in check(new, config, base=old).scenarios] == ["pass", "pass"]


def test_a_failure_is_told_and_kept_before_its_costs_and_its_settings_are_looked_into(faulty, model_file):
    wanted = checking.Check({"zero_optimization": {"stage": 1}}, {}, models.choose(f"{model_file}:build", False, False))
    kept, told, watcher = [], [], Unwatched()
    wanted.keep, watcher.tell = kept.append, told.append
    final = wanted.run_on(faulty(("all_scaled", 0.01)), None, watcher)
    assert [(one.exit_code, bool(one.unmeasured)) for one in (*kept, final)] == [(1, True), (1, False), (1, False)]
    assert kept[0].scenarios[0].metrics.traffic_bytes is None and kept[1].scenarios[0].explanation is None
    assert final.scenarios[0].explanation and final.scenarios[0].reason in told[0]


def test_clipping_hides_no_common_factor_on_the_gradients(faulty, model_file):
    outcome = check(faulty(("all_scaled", 1)), {**STAGE_3, "gradient_clipping": 0.01}, f"{model_file}:build")
    assert outcome.exit_code == 1
    assert re.search(r"gradient norm of rank 0 is wrong \(relative error (1|0\.99)", outcome.scenarios[0].reason)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (SAMPLES / "misspelt.json", "would ignore `zero_optimisation`: did you mean `zero_optimization`"),
        ({"offload_optimizer": {"device": "cpu"}}, "did you mean `zero_optimization.offload_optimizer`"),
        ({"zero_optimization": {"overlap_com": True}}, "has no `zero_optimization.overlap_com`: did you mean"),
        ({"activation_checkpointing": {"partition_activation": True}}, "checkpointing.partition_activations`"),
        ({"amp": {"enabled": True}}, "refuses it: .*AMP"),
    ],
)
def test_a_key_that_deepspeed_would_ignore_or_refuse_is_named(target, config, message):
    with pytest.raises(UsageError, match=message):
        vetting.vet(given.load(config, {}), target)


@pytest.mark.slow
def test_the_deepspeed_under_test_says_which_keys_it_reads(target, old):
    config = given.load({"gradient_allreduce_op": "mean"}, {})
    assert vetting.vet(config, target).clipping == 1.0
    received = vetting.as_received(config, vetting.vet(config, old), "0.18.2")
    assert (received.values, received.warnings) == ({}, ("DeepSpeed 0.18.2 ignores `gradient_allreduce_op`",))
    for name in ("trainer-auto.json", "cluster.json", "accelerate.yaml", "commented.json"):
        assert all(vetting.vet(given.load(SAMPLES / name, {}), one).unread == () for one in (target, old))


def test_a_key_that_is_ignored_or_at_its_default_costs_no_verdict(target):
    config = given.load(
        {"wandb_project": "x", "zero_optimization": {"stage": 2, "pipeline_loading_checkpoint": False}}, {}
    )
    received = vetting.as_received(config, vetting.vet(config, target), "X")
    assert (list(received.values), received.warnings) == (
        ["zero_optimization.stage"],
        ("DeepSpeed X ignores `wandb_project`",),
    )


@pytest.mark.slow
def test_a_standing_defect_is_named_with_the_way_round_it(target, model_file, monkeypatch):
    monkeypatch.setattr(checking, "explain", lambda *_: None)
    outcome = check(target, {"fp16": {"enabled": True}, "gradient_clipping": 0}, f"{model_file}:build")
    assert outcome.exit_code == 1
    assert re.search(r"known defect stage0-fp16-loss-not-scaled .* use stage 1", summary(outcome))


def test_an_auto_config_goes_through_the_trainer(target, monkeypatch):
    monkeypatch.setattr(checking, "measure", functools.partial(measure, timed=False))
    (record,) = check(target, SAMPLES / "trainer-auto.json").scenarios
    assert (record.status, record.workload["loop"]) == ("pass", "trainer"), record.reason
    assert set(record.workload["loop_options"]) == {"uneven-labels", "masked-step", "evaluation", "short-accumulation"}


def test_in_fp16_its_overflow_may_fall_on_a_step_without_labels(target, monkeypatch):
    monkeypatch.setattr(checking, "measure", functools.partial(measure, timed=False, metered=False))
    config = json.loads((SAMPLES / "trainer-auto.json").read_text()) | {"fp16": {"enabled": True}, "bf16": {}}
    (record,) = check(target, config).scenarios
    assert (record.status, "a step that overflowed was skipped" in record.proofs) == ("pass", True), record.reason


def test_the_api_gives_no_pass_for_a_key_that_was_not_judged(model_file):
    config = {"zero_optimization": {"stage": 3, "zero_quantized_gradients": True}}
    result = package.check(config, model=f"{model_file}:build", device="cpu")
    assert not result
    assert (result.exit_code, result.document["scenarios"][0]["status"]) == (2, "unjudged")
    assert "`zero_optimization.zero_quantized_gradients`" in result.summary
    assert package.__all__ == ["Result", "UsageError", "check", "watch"]
    with pytest.raises(package.UsageError, match="ranks"):
        package.check(config, ranks=0)


@pytest.mark.slow
def test_a_projects_check_is_listed_and_tracked(tmp_path, model_file):
    (tmp_path / "ds.json").write_text(json.dumps(STAGE_3))
    (tmp_path / "dsparity.toml").write_text('[checks.ours]\nconfig = "ds.json"\nmodel = "net.py:build"\n')
    done = dsparity("track", "0.20.3", "-k", "project/*", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (file,) = tmp_path.glob("dsparity-out/results/*/*.records/project.ours.record")
    record = json.loads(file.read_text())
    assert record["status"] == "pass"
    assert f"DSPARITY_PROJECT={tmp_path}/dsparity.toml dsparity run -k project/ours" in record["reproduce"]["native"]
    assert list(tmp_path.glob("dsparity-out/html/graphs/**/project.Project.track_score.json"))
    listing = run(
        [*DSPARITY[:1], "-X", "importtime", *DSPARITY[1:], "list"], DSPARITY_PROJECT=tmp_path / "dsparity.toml"
    )
    assert "net.py:build with 420 parameters" in listing.stdout
    assert " torch\n" not in listing.stderr


def listed(folder, config):
    (folder / "ds.json").write_text(json.dumps(config))
    (folder / "dsparity.toml").write_text('[checks.ours]\nconfig = "ds.json"\n')
    return project.scenarios(folder / "dsparity.toml")[0]


@pytest.mark.parametrize("gpus", [(), ("a", "b")])
@pytest.mark.parametrize(
    "config",
    [
        json.loads((SAMPLES / "trainer-auto.json").read_text()),
        {"zero_optimization": {"stage": 3, "zero_quantized_weights": True}, "fp16": {"enabled": True}, "team": "x"},
    ],
)
def test_a_projects_check_is_the_training_that_check_runs(target, tmp_path, monkeypatch, config, gpus):
    ours = listed(tmp_path, config)
    reception = vetting.vet(given.load(config, {}), target)
    monkeypatch.setattr(vetting, "vet", lambda *_: reception)  # the GPUs are not there to ask it on
    target = target.replace(launcher=target.launcher.replace(gpus=gpus)).with_settings(device=None)
    fitted, checked = ours.fitted_to(target), Setup("check/ds", tmp_path / "ds.json", {}, None).fit(target).scenario
    assert (fitted.workload, fitted.caveat) == (checked.workload, checked.caveat)
    assert "masked-step" in fitted.workload.loop_options
    assert ("zero_optimization.zero_quantized_weights" in fitted.workload.settings) == bool(gpus and "team" in config)


def test_a_projects_check_finds_an_overflow_that_is_ignored(target, faulty, tmp_path):
    ours = listed(tmp_path, {"zero_optimization": {"stage": 2}, "fp16": {"enabled": True}, "team": "x"})
    sound = measure(ours, target, timed=False, metered=False)
    assert (sound.status, sound.fingerprint) == ("pass", ours.fingerprint), sound.reason
    assert sound.notes[0].endswith("ignores `team`")
    assert measure(ours, faulty("overflow_ignored"), timed=False, metered=False).status == "fail"


def test_a_projects_check_takes_a_torch_schedulers_own_keys(target, tmp_path):
    ours = listed(tmp_path, {"scheduler": {"type": "OneCycleLR", "params": {"max_lr": 1e-3, "total_steps": 500}}})
    record = measure(ours, target, timed=False)
    assert record.status == "pass", record.reason


def test_a_run_with_a_check_that_has_no_verdict_exits_2(target, tmp_path):
    misspelt = measure(listed(tmp_path, {"zero_optimisation": {"stage": 2}}), target)
    assert (misspelt.status, "did you mean `zero_optimization`" in misspelt.reason) == ("skip", True)
    passed = misspelt.replace(id="zero/sound", status="pass")
    unjudged, own_unjudged = passed.replace(status="unjudged"), misspelt.replace(status="unjudged")
    assert [exit_code(records) for records in ([passed, unjudged], [unjudged], [passed, misspelt])] == [0, 2, 2]
    own_passed = misspelt.replace(status="pass")
    assert [exit_code([own_passed], [older]) for older in (misspelt, own_unjudged)] == [0, 2]

    def compared(*records):
        return Comparison.of([Contrast(base=one, head=one, changes=()) for one in records]).exit_code

    assert [compared(passed, unjudged), compared(unjudged), compared(passed, own_unjudged)] == [0, 2, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[checks.a]\nconfig = "absent.json"', "checks.a: cannot read .*absent.json"),
        ('[checks.a]\nconfg = "x"', "`checks.a.confg`: not one of config"),
        ('[checks.A]\nconfig = "x"', "lower-case"),
        ('[check.a]\nconfig = "x"', "`check` is out of place"),
        ("[checks.a", "Expected"),
    ],
)
def test_a_wrong_project_file_is_refused(tmp_path, text, message):
    (tmp_path / "dsparity.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        project.scenarios(tmp_path / "dsparity.toml")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "status", "words"),
    [
        ({"tensor_parallel": {"autotp_size": 8}}, "pass", "1/2 of each projection"),
        ({"expert_parallel": {"enabled": True, "autoep_size": 8}}, "pass", "1/2 of the experts"),
        ({"optimizer": {"type": "Muon", "params": {"muon_lr": 0.02}}}, "pass", "MuonWithAuxAdam"),
        ({"optimizer": {"type": "Muon"}, "gradient_clipping": 1}, "fail", "muon-clips-its-update"),
        ({"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}, "reflow": {}}}, "pass", "Reflow"),
        (
            {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}, "zenflow": {}}},
            "fail",
            "scrambles",
        ),
    ],
)
def test_a_config_of_a_newer_feature_gets_a_verdict(target, more, status, words):
    config = STAGE_3 | {"zero_optimization": {"stage": 2}, "zero_allow_untested_optimizer": True} | more
    (record,) = check(target, config).scenarios
    assert (record.status, words in " ".join((*record.proofs, *record.notes))) == (status, True), record.reason


def test_a_release_that_rounds_buffers_is_named_for_it(old, target):
    found = contrast(catalogue()["zero/stage2-bf16-llama"], old, target)
    [mended] = (one for one in Comparison.of([found]).mended if one.measure == "status")
    assert mended.defects == ("buffers-are-rounded",)
    assert "buffers-are-rounded" in found.base.notes[0] and not found.head.notes


def test_a_release_that_divides_a_language_models_gradients_twice_is_named_for_it(new):
    record = audits.checked({"zero_optimization.stage": 2, "gradient_accumulation_steps": 2}, new)
    assert (record.status, record.defects) == ("fail", ("loss-with-logits-is-divided-twice",))
