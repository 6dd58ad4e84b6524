"""Faults that only a script's own use of its engine shows."""

import pytest

from dsparity.runner.launcher import open_target
from dsparity.selection import catalogue
from measuring import untimed
from trials import planting

CASES = {
    "training/stage2-experts-inspected": "`safe_get_full_fp32_param`",
    "training/stage1-bf16-fp32-accumulation-inspected": "`optimizer.state`",
    "training/stage1-accumulation-pipeline-inspected": "`get_lr`",
    "training/stage3-copied": "a deep copy",
    "training/stage2-earlier-engine": "master weights are freed",
    "training/stage2-eval-mode": "is scaled by 0.5",
    "training/stage2-step-lr-overruled-schedule": "update of",
    "training/stage1-accumulation-pipeline-short-evaluation": "gradient of embedding.weight is wrong",
    "life/stage3-llama-saved": "saved weight",
}
HALVED_IN_EVALUATION_MODE = """
    sound = DeepSpeedEngine.backward
    DeepSpeedEngine.backward = lambda self, loss, **more: sound(self, loss / (2 - self.module.training), **more)
"""


@pytest.fixture(scope="module")
def broken(launcher, tmp_path_factory):
    copy = planting.Copy(tmp_path_factory.mktemp("live") / "DeepSpeed")
    flat, halved = "runtime/zero/stage_1_and_2.py", "partition_size=partition_size // (1 + self.has_moe_layers)"
    copy.replace(flat, "partition_size=partition_size", halved)
    copy.replace(flat, "p._hp_mapping = None", "pass")
    copy.replace("runtime/bf16_optimizer.py", "def state(self)", "def _state(self)")
    copy.replace("runtime/zero/parameter_offload.py", "+ tuple(r2)", "+ r2")
    copy.append("runtime/pipe/engine.py", "PipelineEngine.get_lr = lambda self: [0.0]")
    evaluating = "micro_batches = self.micro_batches if num_micro_batches is None"
    copy.replace("runtime/pipe/engine.py", evaluating, f"self.micro_batches = {evaluating}")
    engine = "runtime/engine.py"
    copy.replace(engine, "if self.client_lr_scheduler:", "if self.client_lr_scheduler and not self.scheduler_name():")
    copy.replace(engine, "state_dict[key] = param.detach().cpu()", "state_dict[key] = param.detach().cpu() * 0.99")
    copy.append(engine, HALVED_IN_EVALUATION_MODE)
    with open_target(launcher, copy.tree) as target:
        yield target


@pytest.mark.parametrize("name", CASES)
def test_each_is_named(broken, name):
    record = untimed(catalogue()[name], broken)
    assert record.status == "fail" and any(CASES[name] in one.message for one in record.faults), record.reason
