"""`dsparity check` on the models that users bring."""

import json

import pytest
import transformers

from checks import STAGE_3, check
from dsparity.configs import fitting, given, models
from dsparity.configs.setup import Setup
from dsparity.parity.rule import VACUOUS
from dsparity.runner.measure import measure
from dsparity.schemas.errors import UsageError
from dsparity.schemas.user_models import Architecture, UserModel


def inspect(launcher, model, **flags):
    choice = models.Choice(model=str(model), **flags)
    return models.inspect(choice, models.locate(choice), launcher, swaps=False)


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "task"),
    [
        *((kind, "vision-language") for kind in ("gemma3", "llava_next", "idefics3", "mistral3", "qwen2_vl", "blip")),
        *(("vit", "image"), ("clip", "image-text"), ("whisper", "speech"), ("wav2vec2", "ctc")),
    ],
)
def test_an_architecture_gets_the_inputs_of_its_task(launcher, tmp_path, kind, task):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    model = inspect(launcher, tmp_path)
    assert (model.source.task, model.source.image_layout is not None) == (task, task == "vision-language")
    assert model.parameters < 10**6


@pytest.mark.parametrize(
    "name",
    ["BertConfig", *(pytest.param(one, marks=pytest.mark.slow) for one in ("GPT2Config", "Qwen2Config", "ViTConfig"))],
)
def test_an_architecture_is_shrunk_and_passes_on_stage_3(target, tmp_path, name):
    getattr(transformers, name)().save_pretrained(tmp_path)
    outcome = check(target, STAGE_3, str(tmp_path))
    assert (outcome.exit_code, outcome.scenarios[0].status) == (0, "pass"), outcome.scenarios[0].reason
    assert outcome.scenarios[0].workload["model"]["parameters"] < 150_000
    assert sum(one.used == "frozen" for one in outcome.adjustments) == (2 if name in ("BertConfig", "ViTConfig") else 0)


def test_a_model_that_magnifies_16_bit_rounding_is_judged_with_its_arithmetic_in_fp32(target, faulty, model_file):
    setup = Setup("check/model", STAGE_3, {}, models.Choice(model=f"{model_file}:magnifying"))
    sound, wrong = (
        measure(setup.fit(target).scenario, one, timed=False, metered=False)
        for one in (target, faulty(("last_scaled_in_bf16", 0.05)))
    )
    assert (sound.status, sound.margins["gradient"].bound > VACUOUS) == ("pass", True), sound.reason
    assert wrong.reason.startswith("with its arithmetic in fp32: step 1: gradient of model.layers.3.bias is scaled")


def test_a_vision_tower_that_no_image_reaches_is_not_passed():
    source = Architecture(name="ours", config={}, task="vision-language")
    fitted = fitting.fit(given.load(STAGE_3, {}), "check/model", UserModel(source=source, batch=2, parameters=10**5))
    assert "the vision tower" in fitted.scenario.caveat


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "proof"), [("mixed", "tokens travel to their experts"), ("kinked", "weights are bf16")]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_model_with_experts_or_relus_is_judged_in_bf16(target, model_file, function, proof, seed):
    config = STAGE_3 | {"zero_optimization": {"stage": 2}}
    (record,) = check(target.with_settings(seed=seed), config, f"{model_file}:{function}").scenarios
    assert (record.status, proof in record.proofs) == ("pass", True), record.reason
