"""Real scenarios on real releases."""

import os
import sysconfig
import venv

import pytest

from commands import run
from dsparity.processes.job import Process
from dsparity.runner.launcher import open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.record import Record
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from measuring import open_release, untimed
from trials import PINNED, planting


@pytest.mark.parametrize(
    ("name", "proof"),
    [
        ("zero/stage1-fp16-mlp", "a rank holds 1/2 of the optimizer state"),
        ("zero/stage3-bf16-llama-init", "zero.Init partitioned the model as it was built"),
        ("zero/stage2-fp32-mlp-1rank", "the engine is at stage 2"),
        ("offload/stage2-cpu-optimizer-fp16-mlp", "the optimizer is DeepSpeedCPUAdam"),
        pytest.param(
            "offload/stage3-nvme-both-fp32-mlp", "master weights and moments are on disk", marks=pytest.mark.slow
        ),
        ("autocast/stage2-fp16-mlp", "gradients are reduced as fp16"),
        ("autocast/stage3-bf16-masters-mlp", "Adam's moments are bf16"),
    ],
)
def test_a_sound_scenario_passes_with_all_four_measures(target, name, proof):
    record = measure(catalogue()[name], target)
    if record.status == "skip" and not record.settled and not os.environ.get("CI"):
        pytest.skip(record.reason)
    metrics = record.metrics
    assert (record.status, record.score) == ("pass", 1), record.reason
    assert proof in record.proofs
    assert metrics.max_diffs.keys() == {"loss", "output", "gradient", "weights"}
    assert metrics.max_diff == max(metrics.max_diffs.values()) > 0
    assert metrics.counterpart_max_diffs.keys() == {"loss", "gradient", "weights"}
    assert [len(launch) for launch in metrics.step_samples] == [5, 5, 5]
    assert metrics.step_ratio == metrics.step_seconds / metrics.plain_step_seconds
    assert (metrics.traffic_bytes > 0) == (record.provenance.placement.ranks > 1)
    assert metrics.host_bytes > metrics.tensor_bytes > 0
    assert (metrics.gpu_bytes, metrics.gpu_note) == (None, "the run was on CPU")
    assert Record.model_validate_json(record.model_dump_json()) == record


def test_a_seed_gives_the_same_figures_and_another_seed_others(target):
    scenario, reseeded = catalogue()["zero/stage0-fp32-mlp-torch-adam"], target.with_settings(seed=1)
    first, again, other = (measure(scenario, one).metrics for one in (target, target, reseeded))
    assert first.max_diffs == again.max_diffs != other.max_diffs
    assert first.counterpart_max_diff < 1e-5


@pytest.mark.parametrize(
    ("name", "defect"),
    [
        ("autocast/stage2-fp16-masters-mlp", "fp16-masters-cannot-unscale"),
        ("zero/stage0-bf16-mlp-torch-adam", "stage0-steps-at-construction"),
        ("zero/stage0-fp16-mlp", "stage0-fp16-loss-not-scaled"),
    ],
)
def test_a_listed_defect_is_known_and_scores_as_a_failure(target, name, defect):
    record = untimed(name, target)
    assert record.status == "known"
    assert defect in record.reason
    assert record.score > 1


@pytest.mark.slow
def test_an_old_release_trains_and_skips_what_it_lacks(launcher):
    with open_release(launcher, "0.15.2") as target:
        trained, lacking = (
            untimed(name, target) for name in ("zero/stage3-fp32-mlp-torch-adam", "autocast/stage2-bf16-mlp")
        )
    assert (trained.status, trained.provenance.deepspeed.version) == ("pass", "0.15.2")
    assert (lacking.status, lacking.reason) == ("skip", "this DeepSpeed has no `torch_autocast` setting")
    assert lacking.metrics.max_diff is None


def test_a_missing_compiler_skips_and_says_what_to_install(target, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    record = measure(catalogue()["offload/stage2-cpu-optimizer-fp32-mlp"], target)
    assert (record.status, record.settled) == ("skip", False)
    assert "apt install g++" in record.reason


def test_a_missing_libaio_skips_and_says_what_to_install(target, monkeypatch):
    monkeypatch.setenv("CFLAGS", f"{os.environ.get('CFLAGS', '')} -nostdinc")
    record = measure(catalogue()["offload/stage3-nvme-both-fp32-mlp"], target)
    assert (record.status, record.settled) == ("skip", False)
    assert "apt install libaio-dev" in record.reason


def test_a_renamed_private_name_or_a_moved_class_is_an_error(launcher, tmp_path):
    copy = planting.Copy(tmp_path / "copy")
    copy.replace("runtime/engine.py", "self.seq_parallel_group", "self.renamed")
    copy.replace("runtime/fp16/unfused_optimizer.py", "fp32_groups", "renamed")
    folder = copy.root / "deepspeed" / "runtime" / "sequence_parallel"
    (folder / "ulysses_sp.py").rename(folder / "moved.py")

    with open_target(launcher, copy.tree) as target:
        names = ("zero/stage0-bf16-mlp-torch-adam", "ulysses/mesh", "ulysses/hf-stage1-fp32")
        records = [untimed(name, target) for name in names]

    assert [record.status for record in records] == ["error"] * 3
    for record, words in zip(
        records, ("no longer has fp32_groups", "no longer has seq_parallel_group", "has moved"), strict=True
    ):
        assert words in record.reason


def test_another_interpreter_runs_the_ranks_without_having_dsparity(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (next(tmp_path.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "bin" / "python"
    assert run([python, "-c", "import dsparity.rank"], PYTHONPATH="").returncode == 1
    with open_launcher(Settings(device="cpu"), python) as launcher, open_release(launcher, PINNED) as target:
        assert target.parent.run([Process(name="rank 0", entry="jobs:prefix")], 60).values == (str(tmp_path),)
        assert untimed("zero/stage2-fp32-mlp-torch-adam", target).status == "pass"
