import itertools
import json
from pathlib import Path

import pytest

from dsparity.configs import fitting, keys
from dsparity.configs.given import load
from dsparity.schemas.errors import UsageError
from dsparity.training.features.optimization import rates
from dsparity.training.features.registry import deepspeed_config

pytestmark = pytest.mark.usefixtures("accelerate_here")
SAMPLES = Path(__file__).parent / "data" / "configs"
STAGE_2 = {"zero_optimization": {"stage": 2}}


def fit(config, overrides=None, arguments=None, **conditions):
    source = SAMPLES / config if isinstance(config, str) else config
    return fitting.fit(
        load(source, overrides or {}, arguments=arguments), "check/config", None, fitting.Conditions(**conditions)
    )


def launch(inline=None, **more):
    return {"distributed_type": "DEEPSPEED", "deepspeed_config": inline or {}, **more}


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
    assert not any(text in json.dumps(config) for text in ("/scratch", "runs/", "tensorboard"))
    given, used = keys.flatten(json.loads((SAMPLES / "cluster.json").read_text())), keys.flatten(config)
    differing = {key for key in given | used if given.get(key) != used.get(key)}
    assert differing - changes(fitted).keys() == {"steps_per_print"}
    assert changes(fitted)["train_batch_size"] == (2048, 64)


def test_accelerates_inline_config():
    fitted = fit("accelerate.yaml")
    training = fitted.scenario.workload
    assert (training.stage, training.precision.weights, training.accumulation, training.clipping) == (2, "bf16", 4, 1.0)
    assert (training.offload_optimizer, training.zero_init, fitted.scenario.caveat) == (None, False, None)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (launch({"zero_stage": 3}), {"zero_init": True, "clipping": 1.0, "loop": "accelerate"}),
        (launch({"zero_stage": 3, "zero3_init_flag": False}), {"zero_init": False}),
        (launch(mixed_precision="fp16"), {"stage": 2, "settings": {"fp16.auto_cast": True}}),
        (launch({"offload_optimizer_device": "nvme"}), {"offload_optimizer": "cpu"}),
    ],
)
def test_a_launch_file_means_what_accelerate_makes_of_it(document, expected):
    training = fit(document).scenario.workload
    found = {name: getattr(training, name) for name in expected}
    if "settings" in found:
        found["settings"] = {key: training.settings[key] for key in expected["settings"]}
    assert found == expected


def test_fp8_trains_in_bf16_and_is_not_judged():
    scenario = fit(launch(mixed_precision="fp8")).scenario
    assert (scenario.workload.precision.weights, "`mixed_precision`" in scenario.caveat) == ("bf16", True)


def test_a_pair_of_files_is_read_or_refused_as_accelerate_would(tmp_path):
    (tmp_path / "ds.json").write_text('{"zero_optimization": {"stage": 3}, "train_batch_size": "auto"}')
    pointer = {"deepspeed_config_file": str(tmp_path / "ds.json")}
    training = fit(launch(pointer)).scenario.workload
    assert (training.stage, training.accumulation, training.zero_init, training.loop) == (3, 1, True, "trainer")
    for document in (launch(pointer | {"zero_stage": 3}), launch(pointer, mixed_precision="bf16")):
        with pytest.raises(UsageError, match="Accelerate refuses it: When using `deepspeed_config_file`"):
            fit(document)


def test_sequence_parallelism_runs_beside_data_parallelism_and_an_ignored_key_is_named():
    sizes = {"parallelism_config_sp_size": 4, "parallelism_config_sp_backend": "deepspeed"}
    fitted = fit(launch({"zero_stage": 3, "wire": "bf16"}, parallelism_config=sizes))
    scenario = fitted.scenario
    assert (scenario.workload.sequence.method, scenario.ranks, scenario.caveat) == ("ulysses-hf", 4, None)
    assert fitted.warnings == ("Accelerate ignores `deepspeed_config.wire`",)


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({"zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}}}, "does not act at stage 2"),
        ({"zero_optimization": {"stage": 1, "offload_optimizer": {"device": "nvme"}}}, "offloads to the CPU"),
        ({"optimizer": {"params": {"lr": 1}}}, "`optimizer.type` is missing"),
    ],
)
def test_a_key_that_does_nothing_is_a_warning(config, warning):
    fitted = fit(config)
    assert (fitted.scenario.caveat, [warning in one for one in fitted.warnings]) == (None, [True])


@pytest.mark.parametrize("key", sorted(keys.OF_TRAITS.keys() - keys.DROPPED.keys()))
def test_whatever_setting_the_catalogue_tries_is_judged(key):
    base = {"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}}, "optimizer": {"type": "AdamW"}}
    assert fit(base, {key: keys.OF_TRAITS[key].change["settings"][key]}, device="cuda").scenario.caveat is None


def test_deepcompile_is_judged_where_it_can_run():
    config = {"zero_optimization": {"stage": 1}, "compile": {"deepcompile": True}}
    assert fit(config, device="cuda").scenario.workload.compiler == "deepcompile"
    assert "`compile.deepcompile`" in fit(config).scenario.caveat
    automatic = fit(config, {"compile.passes": ["autosp"], "sequence_parallel_size": 8}).scenario
    assert (automatic.workload.sequence.method, automatic.caveat) == ("autosp", None)


def test_an_auto_that_nothing_fills_has_its_default_and_a_sub_group_size_of_0_is_kept():
    config = {"steps_per_print": "auto", "fp16": {"enabled": True, "loss_scale": "auto"}}
    training = fit(config, {"zero_optimization.stage": 3, "zero_optimization.sub_group_size": 0}).scenario.workload
    assert (training.settings["zero_optimization.sub_group_size"], "fp16.loss_scale" in training.settings) == (0, False)


@pytest.mark.parametrize(
    ("name", "params", "shape"),
    [
        ("WarmupDecayLR", {"warmup_num_steps": 500, "total_num_steps": 9000}, "=++=---"),
        ("WarmupDecayLR", {"warmup_num_steps": 500, "total_num_steps": 500}, "=++++++"),
        ("OneCycle", {"cycle_min_lr": 1e-3, "cycle_max_lr": 1, "cycle_first_stair_count": 1000}, "=++--=="),
        ("OneCycle", {"cycle_min_lr": 1e-3, "cycle_max_lr": 1, "decay_step_size": 99, "decay_lr_rate": 1}, "+++----"),
        ("OneCycleLR", {"max_lr": 1, "total_steps": 9000}, "+++===="),
        ("MultiStepLR", {"milestones": [3000, 8000]}, "=-=-==="),
    ],
)
def test_a_shortened_schedule_keeps_its_shape(name, params, shape):
    training = fit({"scheduler": {"type": name, "params": params}}).scenario.workload
    lrs = [rates.at_step(training.optimizer, training.schedule, done).lr for done in range(training.steps)]
    assert "".join("=+-"[(now > was) - (now < was)] for was, now in itertools.pairwise(lrs)) == shape


def test_the_users_training_arguments_fill_the_config_and_the_trainer_refuses_a_mismatch(tmp_path):
    file = tmp_path / "arguments.yaml"
    file.write_text("fp16: true\nadam_beta2: 0.95\ngradient_accumulation_steps: 3\ngradient_checkpointing: true\n")
    training = fit("trainer-auto.json", arguments=file).scenario.workload
    assert (training.loop, training.precision.weights, training.optimizer.betas) == ("trainer", "fp16", (0.9, 0.95))
    assert (training.accumulation, training.model.options) == (3, ("checkpointing",))
    with pytest.raises(UsageError, match="`gradient_accumulation_steps` is 4, but its arguments give 3"):
        fit("commented.json", {"bf16.enabled": False, "train_micro_batch_size_per_gpu": 8}, arguments=file)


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


def test_an_overflow_is_planted_only_where_it_can_be_skipped():
    def overflows(section):
        return "overflowing-step" in fit({"fp16": {"enabled": True, **section}}).scenario.workload.loop_options

    assert overflows({})
    assert overflows({"min_loss_scale": 1024})
    assert not overflows({"min_loss_scale": 1024, "initial_scale_power": 10})


def test_what_the_config_leaves_to_the_optimizer_stays_unsaid():
    stated = {"betas": [0.9, 0.999], "eps": 1e-8, "weight_decay": 0.0}
    bare, full = (fit({"optimizer": {"type": "AdamW", "params": params}}).scenario for params in ({}, stated))
    assert deepspeed_config(bare.workload, 2)["optimizer"]["params"].keys() == {"lr"}
    assert deepspeed_config(full.workload, 2)["optimizer"]["params"].keys() == {"lr", *stated}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("optimizer.type", "Lamb"),
        ("optimizer.params.amsgrad", True),
        ("scheduler.type", "ReduceLROnPlateau"),
        ("pipeline", {"stages": 4}),
        ("hybrid_engine", {"enabled": True}),
        ("a_key_of_a_later_release", "/somewhere"),
    ],
)
def test_what_the_reference_cannot_follow_is_named_and_never_passed_on(key, value):
    scenario = fit({**STAGE_2, "optimizer": {"type": "AdamW"}}, {key: value}).scenario
    assert f"`{key}`" in scenario.caveat
    assert keys.flatten(deepspeed_config(scenario.workload, 2)).get(key) != value


def test_a_feature_that_is_off_needs_no_judging():
    off = {"zero_optimization.zero_quantized_weights": False, "hybrid_engine.enabled": False}
    off |= {
        "tensor_parallel.autotp_size": 1,
        "tensor_parallel.tp_overlap_comm": True,
        "compile.offload_activation": True,
    }
    assert fit(STAGE_2, off).scenario.caveat is None


@pytest.mark.parametrize(
    "idle",
    [
        {"pipeline.stages": 1},
        {"pipeline.activation_checkpoint_interval": 1},
        {"hybrid_engine.max_out_tokens": 64},
        {"zero_optimization.zero_quantized_gradients": True},
        {"zero_optimization.leaf_module.classes": ["a.Block"]},
        {"use_data_before_expert_parallelism": True},
    ],
)
def test_a_key_that_has_nothing_to_act_on_costs_no_verdict(idle):
    scenario = fit(STAGE_2, idle).scenario
    assert (scenario.caveat, scenario.workload) == (None, fit(STAGE_2).scenario.workload)


def test_a_lossy_feature_runs_on_a_gpu():
    key = "zero_optimization.zero_quantized_weights"
    training = fit({"zero_optimization": {"stage": 3}}, {key: True}, device="cuda").scenario.workload
    assert training.settings[key] is True


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"zero_optimization": {"stage": "2"}}, '`zero_optimization.stage` must be 0, 1, 2 or 3, not "2"'),
        ({"gradient_clipping": None}, "`gradient_clipping` must be a number, 0 or more, not null"),
        ({"bf16": True}, "`bf16` must be a section"),
        ({"fp16": {"enabled": "false"}}, "`fp16.enabled` must be true or false"),
        ({"zero_optimization.stage": 2}, "would ignore `zero_optimization.stage`"),
        ({"bf16": {"enabled": True}, "fp16": {"enabled": True}}, "both true"),
        ({"train_batch_size": 10, "train_micro_batch_size_per_gpu": 4}, "`train_batch_size` is 10"),
        ({"optimizer": {"type": "AdmW"}}, "did you mean AdamW"),
        ({"optimizer": {"type": "Adam", "params": {"weight_dacay": 1}}}, "optimizer.params.weight_decay"),
        ({"scheduler": {"type": "WarmupDecayLR"}}, "needs `scheduler.params.total_num_steps`"),
        ({"scheduler": {"type": "WarmupLR", "params": {"total_num_steps": 9}}}, "WarmupLR takes no"),
        ({"distributed_type": "FSDP"}, "would not use DeepSpeed"),
        (launch({"zero_stag": 3}), "did you mean `zero_stage`"),
        ({"deepspeed_config": {"deepspeed_config_file": "absent.json"}}, "names no file"),
    ],
)
def test_a_wrong_config_is_refused_by_its_key(config, message):
    with pytest.raises(UsageError, match=message):
        fit(config)


def test_loggers_that_are_on_stay_on_and_write_nowhere_of_the_users():
    profiler = {"enabled": True, "profile_step": 500, "output_file": "/runs/profile"}
    watched = {"flops_profiler": profiler, "wandb": {"enabled": True}, "wall_clock_breakdown": True}
    config = deepspeed_config(fit(STAGE_2 | watched).scenario.workload, 2)
    assert (config["flops_profiler"], config["wall_clock_breakdown"]) == ({"enabled": True, "profile_step": 1}, True)
    assert (config["csv_monitor"]["enabled"], "wandb" in config) == (True, False)
