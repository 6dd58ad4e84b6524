import json
from pathlib import Path

import pytest

from dsparity.configs import fitting, keys
from dsparity.configs.given import load
from dsparity.features.registry import deepspeed_config
from dsparity.schemas.errors import UsageError

SAMPLES = Path(__file__).parent / "data" / "configs"
STAGE_2 = {"zero_optimization": {"stage": 2}}


def fit(config, overrides=None, **options):
    source = SAMPLES / config if isinstance(config, str) else config
    return fitting.fit(load(source, overrides or {}), "check/config", None, **options)


def changes(fitted):
    return {one.key: (one.given, one.used) for one in fitted.adjustments}


def test_every_auto_is_listed_with_what_it_became():
    fitted = fit("trainer-auto.json")
    flat = keys.flatten(json.loads((SAMPLES / "trainer-auto.json").read_text()))
    became = {key: changes(fitted)[key][1] for key, value in flat.items() if value == "auto"}
    assert len(became) == 17
    assert all(value not in (None, "auto") for value in became.values())
    assert (became["bf16.enabled"], became["fp16.enabled"], became["train_batch_size"]) == (True, False, 8)
    assert "auto" not in json.dumps(deepspeed_config(fitted.scenario.workload, 2))


def test_an_override_decides_an_auto():
    training = fit("trainer-auto.json", {"fp16.enabled": True, "gradient_accumulation_steps": 3}).scenario.workload
    assert (training.precision.weights, training.accumulation) == ("fp16", 3)


def test_a_clusters_config_keeps_what_matters_and_lists_every_difference():
    fitted = fit("cluster.json")
    training = fitted.scenario.workload
    assert (training.stage, training.precision.weights, training.offload_optimizer) == (3, "bf16", "nvme")
    assert (training.accumulation, training.clipping, training.optimizer.betas) == (8, 1.0, (0.9, 0.95))
    assert training.schedule.params == {"warmup_min_lr": 0, "warmup_max_lr": 2e-3, "warmup_num_steps": 3}
    assert fitted.scenario.caveat is None
    config = deepspeed_config(training, 2)
    assert not any(text in json.dumps(config) for text in ("/scratch", "runs/", "tensorboard", "csv_monitor"))
    given, used = keys.flatten(json.loads((SAMPLES / "cluster.json").read_text())), keys.flatten(config)
    differing = {key for key in given | used if given.get(key) != used.get(key)}
    assert differing - changes(fitted).keys() == {"steps_per_print"}
    assert changes(fitted)["train_batch_size"] == (2048, 64)


def test_accelerates_inline_config():
    fitted = fit("accelerate.yaml")
    training = fitted.scenario.workload
    assert (training.stage, training.precision.weights, training.accumulation, training.clipping) == (2, "bf16", 4, 1.0)
    assert (training.offload_optimizer, training.zero_init, fitted.scenario.caveat) == (None, False, None)


def test_accelerate_fills_the_autos_of_the_file_that_it_points_to(tmp_path):
    (tmp_path / "ds.json").write_bytes((SAMPLES / "trainer-auto.json").read_bytes())
    launch = "mixed_precision: {}\ndeepspeed_config:\n  deepspeed_config_file: ds.json\n  zero3_init_flag: true\n"
    for precision, weights in (("fp16", "fp16"), ("no", "fp32")):
        (tmp_path / "launch.yaml").write_text(launch.format(precision))
        training = fit(tmp_path / "launch.yaml").scenario.workload
        assert (training.stage, training.precision.weights, training.zero_init) == (3, weights, True)
    (tmp_path / "launch.yaml").write_text(launch.format("bf16") + "  zero_stage: 2\n")
    with pytest.raises(UsageError, match=r"`zero_optimization.stage` 2, but ds.json has 3"):
        fit(tmp_path / "launch.yaml")


@pytest.mark.parametrize(
    ("optimizer", "rule", "decay"),
    [
        ({"type": "Adam"}, "adamw", 0),
        ({"type": "Adam", "params": {"adam_w_mode": False}}, "adam", 0),
        ({"type": "AdamW", "params": {"torch_adam": True}}, "adamw", 0.01),
        ({"type": "SGD", "params": {"momentum": 0.9, "weight_decay": 0.5}}, "sgd", 0.5),
    ],
)
def test_the_reference_follows_the_optimizer_that_deepspeed_would_build(optimizer, rule, decay):
    found = fit({"optimizer": optimizer}).scenario.workload.optimizer
    assert (found.rule, found.weight_decay, found.source) == (rule, decay, "deepspeed")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("optimizer.type", "Lamb"),
        ("optimizer.params.amsgrad", True),
        ("scheduler.type", "CosineAnnealingLR"),
        ("zero_optimization.zero_quantized_gradients", True),
        ("zero_optimization.zero_hpz_partition_size", 8),
        ("tensor_parallel.autotp_size", 2),
        ("a_key_of_a_later_release", "/somewhere"),
    ],
)
def test_what_the_reference_cannot_follow_is_named_and_never_passed_on(key, value):
    scenario = fit({**STAGE_2, "optimizer": {"type": "AdamW"}}, {key: value}).scenario
    assert f"`{key}`" in scenario.caveat
    assert keys.flatten(deepspeed_config(scenario.workload, 2)).get(key) != value


def test_a_feature_that_is_off_needs_no_judging():
    off = {"zero_optimization.zero_quantized_weights": False, "hybrid_engine.enabled": False}
    assert fit(STAGE_2, off).scenario.caveat is None


def test_a_lossy_feature_runs_on_a_gpu():
    key = "zero_optimization.zero_quantized_weights"
    training = fit({"zero_optimization": {"stage": 3}}, {key: True}, gpu=True).scenario.workload
    assert training.settings[key] is True


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"zero_optimization": {"stage": "2"}}, '`zero_optimization.stage` must be 0, 1, 2 or 3, not "2"'),
        ({"gradient_clipping": None}, "`gradient_clipping` must be a number, 0 or more, not null"),
        ({"bf16": True}, "`bf16` must be a section"),
        ({"fp16": {"enabled": "false"}}, "`fp16.enabled` must be true or false"),
        ({"zero_optimization.stage": 2}, "would ignore `zero_optimization.stage`"),
        ({"zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}}}, "does not act at stage 2"),
        ({"bf16": {"enabled": True}, "fp16": {"enabled": True}}, "both true"),
        ({"train_batch_size": 10, "train_micro_batch_size_per_gpu": 4}, "`train_batch_size` is 10"),
        ({"optimizer": {"type": "AdmW"}}, "did you mean AdamW"),
        ({"optimizer": {"params": {"lr": 1}}}, "`optimizer.type` is missing"),
        ({"optimizer": {"type": "Adam", "params": {"weight_dacay": 1}}}, "optimizer.params.weight_decay"),
        ({"scheduler": {"type": "WarmupDecayLR"}}, "needs `scheduler.params.total_num_steps`"),
        ({"scheduler": {"type": "WarmupLR", "params": {"total_num_steps": 9}}}, "WarmupLR takes no"),
        ({"fp16": {"loss_scale": "auto"}}, '`fp16.loss_scale` is "auto"'),
        ({"distributed_type": "FSDP"}, "would not use DeepSpeed"),
        ({"deepspeed_config": {"zero_stag": 3}}, "did you mean `zero_stage`"),
        ({"deepspeed_config": {"deepspeed_config_file": "absent.json"}}, "names no file"),
    ],
)
def test_a_wrong_config_is_refused_by_its_key(config, message):
    with pytest.raises(UsageError, match=message):
        fit(config)
