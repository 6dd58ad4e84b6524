import functools
import json
import re
import shlex
from pathlib import Path

import pytest
import transformers

import dsparity as package
from commands import DSPARITY, dsparity, run
from dsparity.analysis import checking
from dsparity.analysis.checking import Check
from dsparity.analysis.comparison import Unwatched
from dsparity.configs import given, models, project, vetting
from dsparity.report.check import summary
from dsparity.runner.measure import measure
from dsparity.schemas.errors import UsageError
from dsparity.selection import catalogue
from measuring import open_release

SAMPLES = Path(__file__).parent / "data" / "configs"
STAGE_3 = {"zero_optimization": {"stage": 3}, "bf16": {"enabled": True}, "gradient_clipping": 0}

MODEL = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Dropout(0.5), nn.Linear(32, 4))

    def forward(self, features, labels):
        return nn.functional.cross_entropy(self.layers(features).float(), labels)

def build():
    return Net(), [(torch.randn(6, 8), torch.randint(3, (6,))) for _ in range(16)]

def lora(saved=["lm_head"]):
    import peft, transformers
    sizes = dict(vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=4)
    base = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, use_cache=False)).bfloat16()
    base.gradient_checkpointing_enable({"use_reentrant": True})
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=["q_proj"], modules_to_save=saved))
    return model, [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (8, 2, 12))]

def adapters_alone():
    return lora(None)

class Twice(Net):
    def forward(self, features, labels):
        features = features.clone().requires_grad_()
        once = lambda: torch.utils.checkpoint.checkpoint(self.layers, features, use_reentrant=True)
        return nn.functional.cross_entropy(once() + once(), labels)

def twice():
    return Twice(), build()[1]

class Mixed(nn.Module):
    def __init__(self):
        from deepspeed.moe.layer import MoE
        super().__init__()
        self.first, self.last = nn.Linear(8, 16), nn.Linear(16, 4)
        self.mixture = MoE(16, nn.Sequential(nn.Linear(16, 16), nn.GELU()), num_experts=8, ep_size=4, k=2)

    def forward(self, features, labels):
        hidden, balance, _ = self.mixture(self.first(features))
        return nn.functional.cross_entropy(self.last(hidden).float(), labels) + balance / 10

def mixed():
    return Mixed(), [(torch.randn(32, 8), torch.randint(3, (32,))) for _ in range(16)]

def kinked():
    model = Net()
    model.layers = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(True), nn.Linear(64, 4))
    return model, build()[1]

def one_batch():
    return Net(), build()[1][:1]

def no_loss():
    return nn.Linear(8, 3), [torch.randn(6, 8) for _ in range(8)]

def unseeded():
    return Net(), [(torch.randn(6, 8) + __import__("time").time() % 1 * 99, labels) for _, labels in build()[1]]

def broken():
    return 1 / 0
"""


def check(target, config, model=None, base=None):
    return Check(config, {}, models.choose(model, False, False)).run_on(target, base, Unwatched())


def inspect(launcher, model, **flags):
    choice = models.Choice(model=str(model), **flags)
    return models.inspect(choice, models.locate(choice), launcher, swaps=False)


@pytest.fixture(scope="module")
def old(launcher):
    with open_release(launcher, "0.18.2") as target:
        yield target


@pytest.fixture(scope="module")
def new(launcher):
    with open_release(launcher, "0.18.3") as target:
        yield target


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    return tmp_path / "net.py"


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
def test_the_next_release_mends_it_and_resumes_the_older_ones_checkpoint(new, old, model_file):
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
    assert re.search(r"standing defect stage0-fp16-loss-not-scaled .* use ZeRO stage 1", summary(outcome))


@pytest.mark.parametrize(
    ("config", "function"),
    [(STAGE_3, "lora"), pytest.param({"gradient_clipping": 0}, "adapters_alone", marks=pytest.mark.slow)],
)
def test_lora_on_a_16_bit_base_with_reentrant_checkpointing(target, model_file, config, function):
    (record,) = check(target, config, f"{model_file}:{function}").scenarios
    assert (record.status, set(record.workload["model"]["dtypes"].values())) == ("pass", {"bf16"}), record.reason


@pytest.mark.slow
def test_a_model_that_ddp_refuses_is_judged(target, model_file):
    (record,) = check(target, {"gradient_clipping": 0}, f"{model_file}:twice").scenarios
    assert (record.status, record.metrics.step_ratio) == ("pass", None), record.reason
    assert record.notes[0].startswith("DistributedDataParallel did not run")


def test_an_auto_config_goes_through_the_trainer(target, monkeypatch):
    monkeypatch.setattr(checking, "measure", functools.partial(measure, timed=False))
    (record,) = check(target, SAMPLES / "trainer-auto.json").scenarios
    assert (record.status, record.workload["engine"]) == ("pass", "trainer"), record.reason
    assert set(record.workload["habits"]) == {"uneven-labels", "masked-step", "evaluation", "short-accumulation"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "task"), [("vit", "image"), ("gemma3", "vision-language"), ("whisper", "speech"), ("wav2vec2", "ctc")]
)
def test_an_architecture_gets_the_inputs_of_its_task(launcher, tmp_path, kind, task):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    model = inspect(launcher, tmp_path)
    assert (model.source.task, model.source.image_tokens > 0) == (task, task == "vision-language")
    assert model.parameters < 10**6


@pytest.mark.parametrize(
    "name",
    ["BertConfig", *(pytest.param(one, marks=pytest.mark.slow) for one in ("GPT2Config", "Qwen2Config", "ViTConfig"))],
)
def test_an_architecture_is_shrunk_and_passes_on_stage_3(target, tmp_path, name):
    getattr(transformers, name)().save_pretrained(tmp_path)
    outcome = check(target, STAGE_3, str(tmp_path))
    assert (outcome.exit_code, outcome.scenarios[0].reason) == (0, "within every bound")
    assert outcome.scenarios[0].workload["model"]["parameters"] < 150_000
    assert sum(one.used == "frozen" for one in outcome.adjustments) == (2 if name in ("BertConfig", "ViTConfig") else 0)


def test_remote_code_runs_only_when_it_is_trusted(launcher, tmp_path):
    folder, mark = tmp_path / "model", tmp_path / "ran"
    folder.mkdir()
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(mark)!r}, 'w').close()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(UsageError, match="--trust-remote-code"):
        inspect(launcher, folder)
    assert not mark.exists()
    assert inspect(launcher, folder, trust_remote_code=True).parameters == 115_008
    assert mark.exists()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("absent", "has no function `absent`"),
        ("one_batch", "1 different batches"),
        ("no_loss", "must return its loss"),
        ("unseeded", "batches differ from one call to the next"),
        ("broken", r"line \d+: ZeroDivisionError"),
    ],
)
def test_a_fault_in_the_users_model_is_not_laid_to_deepspeed(launcher, model_file, function, message):
    with pytest.raises(UsageError, match=message):
        inspect(launcher, f"{model_file}:{function}")


def test_the_api_gives_no_pass_for_a_key_that_was_not_judged(model_file):
    config = {"zero_optimization": {"stage": 2, "zero_quantized_gradients": True}}
    result = package.check(config, model=f"{model_file}:build", device="cpu")
    assert not result
    assert (result.exit_code, result.document["scenarios"][0]["status"]) == (2, "unjudged")
    assert "`zero_optimization.zero_quantized_gradients`" in result.summary
    assert package.__all__ == ["Result", "UsageError", "check"]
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
    listed = run(
        [*DSPARITY[:1], "-X", "importtime", *DSPARITY[1:], "list"], DSPARITY_PROJECT=tmp_path / "dsparity.toml"
    )
    assert "net.py:build with 420 parameters" in listed.stdout
    assert " torch\n" not in listed.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[checks.a]\nconfig = "misspelt.json"', "checks.a: misspelt.json: .*did you mean `zero_optimization`"),
        ('[checks.a]\nconfg = "x"', "`checks.a.confg`: not one of config"),
        ('[checks.A]\nconfig = "x"', "lower-case"),
        ('[check.a]\nconfig = "x"', "`check` is out of place"),
        ("[checks.a", "Expected"),
    ],
)
def test_a_wrong_project_file_is_refused(tmp_path, text, message):
    (tmp_path / "misspelt.json").write_bytes((SAMPLES / "misspelt.json").read_bytes())
    (tmp_path / "dsparity.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        project.scenarios(tmp_path / "dsparity.toml")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "proof"), [("mixed", "tokens travel to their experts"), ("kinked", "weights are bf16")]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_model_with_experts_or_relus_is_judged_in_bf16(target, model_file, function, proof, seed):
    config = STAGE_3 | {"zero_optimization": {"stage": 2}}
    (record,) = check(target.with_settings(seed=seed), config, f"{model_file}:{function}").scenarios
    assert (record.status, proof in record.proofs) == ("pass", True), record.reason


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
