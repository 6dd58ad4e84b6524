"""A result is carried to another DeepSpeed only where the difference cannot reach it."""

import shutil

import pytest

from commands import dsparity, git
from dsparity.analysis.carrying import Carrier
from dsparity.analysis.comparison import compare
from dsparity.runner.launcher import open_target
from dsparity.selection import select
from dsparity.storage.results import RecordFolder
from dsparity.versions import blocks, specs, tree
from trials import PINNED

STAGE_1, STAGE_3 = "zero/stage1-fp32-mlp-torch-adam", "zero/stage3-fp32-mlp-torch-adam"
SOURCE = """\
LIMIT = 2
def clip(norm):
    if norm > LIMIT:
        norm = LIMIT
    elif norm < 0:
        norm = 0
        print("negative")
    try:
        norm = round(norm)
    except ValueError:
        norm = 0
    return abs(norm)
@torch.jit.script
def scripted(x):
    return x
"""
#: Of the module, and of `clip(1)`.
RAN = {1, 2, 3, 5, 8, 9, 12, 13, 14}


@pytest.mark.parametrize(
    ("old", "new", "reached"),
    [
        ("return abs(norm)", "return abs(\n        norm)  # as before", False),
        ("norm = LIMIT", "norm = -LIMIT", False),
        ("norm = LIMIT", "capped = norm = LIMIT", False),
        ("ValueError:\n        norm = 0", "ValueError:\n        raise", False),
        ("norm > LIMIT", "norm >= LIMIT", True),
        ("LIMIT = 2", "LIMIT = 3", True),
        ("def clip(norm)", "def clip(norm, /)", True),
        ('        print("negative")', '    else:\n        print("negative")', True),
        ('        print("negative")', '    print("negative")', True),
        ("norm = LIMIT", "norm = abs = LIMIT", True),
        ("norm = LIMIT", "import os as LIMIT", True),
        ("norm = LIMIT", "yield", True),
        ("return x", "return -x", True),
        ("return x", "return (", True),
    ],
)
def test_a_change_is_reached_if_it_could_alter_the_path(old, new, reached):
    before, after = (blocks.of_source("a.py", text.encode()) for text in (SOURCE, SOURCE.replace(old, new, 1)))
    entered = {name: block for name, block in before.items() if block.lines & RAN}
    assert any(name not in after or after[name].meaning != one.meaning for name, one in entered.items()) == reached


def edit(root, path, old, new):
    file = root / "deepspeed" / path
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def break_stage_3(root):
    head = "    def unscale_and_clip_grads(self, sub_group_id, total_norm):\n"
    edit(root, "runtime/zero/stage3.py", head, f"{head}        self.fp32_partitioned_groups_flat[0].grad *= 2\n")


@pytest.fixture
def checkout(target, tmp_path, monkeypatch):
    monkeypatch.setenv("DSPARITY_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(target.tree.package, tmp_path / "checkout" / "deepspeed", symlinks=True).parent


def test_only_what_a_change_can_reach_runs_and_the_rest_is_marked(launcher, target, checkout):
    break_stage_3(checkout)
    with open_target(launcher, tree.of_directory(checkout)) as head:
        scenarios = select(None, [STAGE_1, STAGE_3])
        found = compare(scenarios, target, head, timed=False, carrier=Carrier.between(target, head))
        again = compare(scenarios[:1], target, head, carrier=Carrier.between(target, head))

        assert {finding.scenario for finding in found.findings} == {STAGE_3}
        carried, measured = found.scenarios
        assert (carried.carried_from, measured.carried_from) == (target.tree.revision, None)
        assert carried.provenance.deepspeed == head.tree.revision and str(checkout) in carried.reproduce["native"]
        assert (again.scenarios[0].started, again.timings, again.exit_code) == (carried.started, (), 0)

        for path in ("runtime/new.py", "ops/csrc/adam/cpu_adam.cpp", "accelerator/cpu_accelerator.py"):
            with (checkout / "deepspeed" / path).open("a") as file:
                file.write("\nnew = 1\n")
            assert f"{path} has changed" in Carrier.between(target, head).doubt


@pytest.mark.slow
def test_track_carries_from_commit_to_commit_until_told_to_run_all(tmp_path, monkeypatch):
    root = shutil.copytree(specs.resolve(PINNED, None).root, tmp_path / "fork", symlinks=True)
    (root / ".gitignore").write_text("__pycache__\n")
    git(root, "init")
    for change in (lambda _: None, lambda _: (root / "README.md").write_text("new"), break_stage_3):
        change(root)
        git(root, "add", "--all")
        git(root, "commit", "-m", "Change")
    command = ["track", "HEAD~2..HEAD", "--repo", root, "-k", STAGE_1, "-k", STAGE_3]

    def stored():
        commits = git(root, "rev-list", "--reverse", "HEAD").split()
        folders = [next(tmp_path.glob(f"dsparity-out/results/*/{commit[:8]}-*.records")) for commit in commits]
        return [[(one.status, bool(one.carried_from)) for one in RecordFolder(folder=f).records()] for f in folders]

    done = dsparity(*command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert stored() == [[("pass", False)] * 2, [("pass", True)] * 2, [("pass", True), ("fail", False)]]
    assert "3 of 6 results to measure" in dsparity(*command, "--all", cwd=tmp_path).stderr
    assert not any(carried for commit in stored() for _, carried in commit)


@pytest.mark.slow
def test_what_compiles_is_not_traced_and_is_carried_over_no_change_to_python(launcher, target, checkout):
    [scenario] = select(None, ["compile/stage1-fp32-mlp"])
    with open_target(launcher, tree.of_directory(checkout)) as head:
        carrier = Carrier.between(target, head)
        record = carrier.base.measure(scenario, target, print, timed=False)
        assert (record.status, record.metrics.lines_run) == ("pass", None)
        assert carrier.carried(scenario, timed=False)
        break_stage_3(checkout)
        carrier = Carrier.between(target, head)
        assert (carrier.doubt, carrier.carried(scenario, timed=False)) == (None, None)
