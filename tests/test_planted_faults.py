"""Faults planted in a copy of DeepSpeed must each fail, for the right reason."""

import re

import pytest

import planting
from dsparity.catalogue.selection import catalogue
from dsparity.history.store import Shelf
from dsparity.runner.measure import measure
from dsparity.runner.station import Settings, mount
from dsparity.subject import tree

# One copy holds them all, and reads the name of the one that is on from a file, since importing a copy takes seconds.
FAULTS = """
import os as _os, pathlib as _pathlib, time as _time

def _on(name):
    return (_pathlib.Path(__file__).parents[2] / "fault").read_text() == name

_init, _backward, _step = DeepSpeedEngine.__init__, DeepSpeedEngine.backward, DeepSpeedEngine.step

def _faulty_init(self, *args, config_class=None, **kwargs):
    if _on("stage ignored"):
        config_class.zero_config.stage = config_class.zero_optimization_stage = 1
    if _on("offload ignored"):
        config_class.zero_config.offload_optimizer = None
    if _on("autocast ignored"):
        config_class.torch_autocast_enabled = False
    _init(self, *args, config_class=config_class, **kwargs)
    if _on("no weight decay"):
        self.optimizer.param_groups[0]["weight_decay"] = 0.0

def _faulty_backward(self, loss, **kwargs):
    last = self.global_rank == 1
    if _on("1% too large"):
        loss = loss * 1.01
    if _on("rank dropped") and last:
        loss = loss * 0
    if _on("NaN") and self.global_steps == 2:
        loss = loss * float("nan")
    if _on("crash") and last:
        raise RuntimeError("planted [bold]crash")
    if _on("graph break"):
        torch.compile(lambda: torch._dynamo.graph_break(), backend="eager", fullgraph=True)()
    if _on("no header"):
        raise RuntimeError("Error building extension 'dc':\\n1\\n2\\n3\\nfatal error: nccl.h: No such file")
    if _on("segfault") and last:
        _os.kill(_os.getpid(), 11)
    if _on("killed") and last:
        _os.kill(_os.getpid(), 9)
    if _on("out of memory"):
        torch.empty(2**60)
    if _on("hang") and last:
        _time.sleep(3600)
    return _backward(self, loss, **kwargs)

def _faulty_step(self):
    if _on("no step"):
        return self.optimizer.zero_grad()
    _step(self)
    if _on("ranks drift") and self.global_rank == 1:
        self.module.head.bias.data[0] += 1e-3
    if _on("stale weights"):
        self.module.head.bias.data.zero_()

DeepSpeedEngine.__init__, DeepSpeedEngine.backward, DeepSpeedEngine.step = _faulty_init, _faulty_backward, _faulty_step
"""

STAGE_2 = "zero/stage2-fp32-mlp-torch-adam"


@pytest.fixture(scope="module")
def with_fault(station, tmp_path_factory):
    root = planting.copy_of_deepspeed(tmp_path_factory.mktemp("planted") / "Deep Speed é")
    planting.append(root, "runtime/engine.py", FAULTS)
    with mount(station, tree.of_directory(root)) as rig:

        def run(fault, name=STAGE_2, timeout=None):
            (root / "fault").write_text(fault)
            return measure(
                catalogue()[name], rig.but(station=station.but(settings=station.settings.but(timeout=timeout)))
            )

        yield run


def test_the_copy_passes_with_no_fault_on(with_fault):
    assert with_fault("none").status == "pass"


@pytest.mark.parametrize(
    ("fault", "name", "reason"),
    [
        ("1% too large", STAGE_2, r"^step 1: gradient of layers.0.weight is scaled by 1.01 "),
        ("1% too large", "zero/stage2-bf16-llama", r"^step 1: gradient of all tensors pooled is scaled by 1.0[01]"),
        ("rank dropped", STAGE_2, r"^step 1: gradient of layers.0.weight lacks the contribution of rank 1 "),
        ("no weight decay", STAGE_2, r"^step 1: update of layers.0.weight is wrong"),
        ("no step", "zero/stage0-fp32-mlp-torch-adam", r"^step 1: the update was skipped"),
        ("ranks drift", "zero/stage0-fp32-mlp-torch-adam", r"^step 1: weight of head.bias on rank 1 differs"),
        ("stale weights", "zero/stage1-bf16-mlp-torch-adam", r"^step 1: working weight of head.bias is not its master"),
        ("stage ignored", STAGE_2, r"^the path did not run: expected that the engine is at stage 2"),
        ("offload ignored", "offload/stage2-cpu-optimizer-bf16-llama-torch-adam", r"optimizer state is offloaded"),
        ("autocast ignored", "autocast/stage1-bf16-mlp", r"^the path did not run: expected that logits are bf16"),
    ],
)
def test_wrong_training_fails(with_fault, fault, name, reason):
    record = with_fault(fault, name)
    assert record.status == "fail"
    assert re.search(reason, record.reason), record.reason


@pytest.mark.parametrize("name", [STAGE_2, "zero/stage1-fp16-mlp", "autocast/stage2-fp16-llama"])
def test_nan_fails_even_where_deepspeed_skips_the_step(with_fault, name):
    record = with_fault("NaN", name)
    assert (record.status, record.score) == ("fail", 1000)
    assert re.match(r"step 3: .*NaN", record.reason), record.reason


def test_a_crash_names_the_rank_and_the_command_that_repeats_it(with_fault):
    record = with_fault("crash")
    assert (record.status, record.score) == ("fail", 10_000)
    assert record.reason == "crash: rank 1 raised RuntimeError: planted [bold]crash"
    assert re.fullmatch(
        rf"dsparity run -k {STAGE_2} --deepspeed '.*/Deep Speed é' --device cpu --ranks 2 --seed 0",
        record.reproduce["native"],
    )


def test_dynamos_own_unsupported_is_a_crash_and_not_a_skip(with_fault):
    record = with_fault("graph break")
    assert (record.status, record.score) == ("fail", 10_000)
    assert "raised Unsupported" in record.reason


def test_a_segfault_is_a_crash(with_fault):
    record = with_fault("segfault")
    assert (record.status, record.reason) == ("fail", "crash: rank 1 killed by signal 11 (Segmentation fault)")
    assert "_faulty_backward" in record.detail


def test_a_hang_fails_with_every_ranks_stack_and_is_tried_again_under_a_longer_deadline(with_fault, tmp_path):
    record = with_fault("hang", timeout=8)
    assert (record.status, record.reason) == ("fail", "hang: rank 0 and rank 1 did not finish in 8 s")
    assert record.detail.count("in _faulty_backward") == 2
    shelf = Shelf(folder=tmp_path)
    shelf.put(record)
    assert [shelf.settled(catalogue()[STAGE_2], Settings(timeout=seconds)) for seconds in (8, 9)] == [record, None]


@pytest.mark.parametrize("fault", ["killed", "out of memory", "no header"])
def test_the_machines_faults_are_not_deepspeeds(with_fault, fault):
    record = with_fault(fault)
    assert (record.status, record.score, record.settled) == ("error", None, False)
