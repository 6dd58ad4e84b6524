"""A result is reused for another DeepSpeed only where the difference cannot reach it."""

import contextlib
import shutil

import pytest

from commands import dsparity, git
from dsparity.analysis.comparison import compare
from dsparity.analysis.reuse import Reuse
from dsparity.runner.launcher import open_target
from dsparity.selection import select
from dsparity.storage.results import RecordFolder
from dsparity.versions import functions, specs, tree
from trials import PINNED

STAGE_1, STAGE_3 = "zero/stage1-fp32-mlp-torch-adam", "zero/stage3-fp32-mlp-torch-adam"
SOURCE = """\
LIMIT = 2
def clip(norm):
    if norm > LIMIT:
        norm = LIMIT
    return abs(norm)
def unused(x):
    'Says.'
    return x + 1
def hook():
    ...
@triton.jit
def kernel(x):
    return x * 2
"""
#: Of the module, and of `clip(1)`.
RAN = {1, 2, 3, 5, 6, 9, 11, 12}


@pytest.mark.parametrize(
    ("old", "new", "reached"),
    [
        ("return abs(norm)", "return abs(\n        norm)  # as before", False),
        ("def clip(norm):", "def clip(norm):\n    'Says.'", False),
        ("x + 1", "x + 2", False),
        ("norm = LIMIT", "norm = -LIMIT", True),
        ("LIMIT = 2", "LIMIT = 3", True),
        ("def unused(x)", "def unused(x=print())", True),
        ("return x + 1", "yield x + 1", True),
        ("return x + 1", "break", True),
        ("return x + 1", "return (", True),
        ("...", "raise", True),
        ("x * 2", "x * 3", True),
    ],
)
def test_a_change_is_reached_if_it_could_alter_the_path(old, new, reached):
    before, after = (functions.of_source("a.py", text.encode()) for text in (SOURCE, SOURCE.replace(old, new, 1)))
    entered = {name: part for name, part in before.items() if not RAN.isdisjoint(part.lines)}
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
        found = compare(scenarios, target, head, timed=False, reuse=Reuse.between(target, head))
        again = compare(scenarios[:1], target, head, reuse=Reuse.between(target, head))

        assert {finding.scenario for finding in found.findings} == {STAGE_3}
        reused, measured = found.scenarios
        assert (reused.carried_from, measured.carried_from) == (target.tree.revision, None)
        assert reused.provenance.deepspeed == head.tree.revision and str(checkout) in reused.reproduce["native"]
        assert (again.scenarios[0].started, again.timings, again.exit_code) == (reused.started, (), 0)

        for path in ("runtime/new.py", "ops/csrc/adam/cpu_adam.cpp", "accelerator/cpu_accelerator.py"):
            with (checkout / "deepspeed" / path).open("a") as file:
                file.write("\nnew = 1\n")
            assert f"{path} has changed" in Reuse.between(target, head).obstacle


#: When a step calls `spare`, which no other code does.
CALLERS = {
    "late": "if self.global_steps == 41: spare()",
    "metered": "if torch.autograd._profiler_enabled(): spare()",
    "thread": "import threading; thread = threading.Thread(target=spare); thread.start(); thread.join()",
    "process": "if self.global_steps == 1 and not os.fork(): spare(); os._exit(0)",
    "dynamo": "torch.compile(lambda: spare() + torch.ones(1), backend='eager')()",
    "never": "pass",
}


@pytest.fixture(scope="module")
def pair(launcher, target, tmp_path_factory):
    """Two copies that differ in the body of `spare`. The file `caller` beside them says when it is called."""
    folder = tmp_path_factory.mktemp("pair")
    head = "    def _take_model_step(self, lr_kwargs"
    with contextlib.ExitStack() as stack:
        targets = []
        for value in (1, 2):
            root = shutil.copytree(target.tree.package, folder / str(value) / "deepspeed", symlinks=True).parent
            text = (engine := root / "deepspeed/runtime/engine.py").read_text()
            line = next(line for line in text.splitlines() if line.startswith(head))
            call = f"        exec(open({str(folder / 'caller')!r}).read())"
            engine.write_text(f"{text.replace(line, f'{line}{chr(10)}{call}')}\ndef spare():\n    return {value}\n")
            targets.append(stack.enter_context(open_target(launcher, tree.of_directory(root))))
        yield folder / "caller", *targets


@pytest.mark.parametrize("caller", CALLERS)
def test_a_function_counts_wherever_and_whenever_it_is_called(pair, caller, monkeypatch):
    file, base, head = pair
    file.write_text(CALLERS[caller])
    monkeypatch.setenv("DS_CALLER", caller)  # so that no case takes another's notes
    [scenario], reuse = select(None, [STAGE_1]), Reuse.between(base, head)
    assert (reuse.obstacle, reuse.base.traces.get(scenario, timed=False)) == (None, None)
    assert reuse.base.measure(scenario, base, print, timed=False).status == "pass"
    assert bool(reuse.records(scenario, timed=False)) == (caller == "never")


def test_a_crash_in_a_branch_that_only_timed_steps_take_is_found(launcher, target, checkout, tmp_path):
    head = "    def _take_model_step(self, lr_kwargs):\n"
    edit(checkout, "runtime/engine.py", head, f"{head}        if self.global_steps == 9:\n            pass\n")
    broken = shutil.copytree(checkout, tmp_path / "broken", symlinks=True)
    edit(broken, "runtime/engine.py", "== 9:\n            pass", "== 9:\n            raise ValueError('late')")
    with (
        open_target(launcher, tree.of_directory(checkout)) as old,
        open_target(launcher, tree.of_directory(broken)) as new,
    ):
        found = compare(select(None, [STAGE_1]), old, new, reuse=Reuse.between(old, new))
    assert (found.exit_code, [one.kind for one in found.findings]) == (1, ["crash"])


def test_a_comment_that_changes_how_ranks_are_set_up_is_not_passed_over(target, checkout):
    def obstacle():
        return Reuse.between(target, target.replace(tree=tree.of_directory(checkout))).obstacle

    assert obstacle() is None
    with (checkout / "deepspeed/comm/torch.py").open("a") as file:
        file.write("# a remark\n")
    assert obstacle() is None
    text = (file := checkout / "deepspeed/comm/torch.py").read_text()
    file.write_text(text.replace("device_id=", "device_id ="))
    assert obstacle() == "the ranks are set up differently for the two"


def test_what_the_import_runs_is_traced_once_and_followed_as_its_lines_move(target, checkout, tmp_path, monkeypatch):
    source = "def early():\n    return {}\ndef late():\n    return {}\nearly()\n"
    versions = []
    for number, text in enumerate([source.format(1, 1), "\n\n" + source.format(1, 2), "\n\n" + source.format(2, 2)]):
        root = shutil.copytree(checkout, tmp_path / str(number), symlinks=True)
        with (root / "deepspeed/constants.py").open("a") as file:
            file.write(text)
        versions.append(target.replace(tree=tree.of_directory(root)))
    assert Reuse.between(*versions[:2]).obstacle is None
    monkeypatch.delattr("dsparity.analysis.reuse.lines_of_import")
    assert Reuse.between(*versions[1:]).obstacle == "what constants.py runs on import has changed"


def test_an_import_that_fails_halfway_is_not_taken_for_all_that_it_runs(target, checkout, tmp_path):
    with (checkout / "deepspeed/constants.py").open("a") as file:
        file.write("raise MemoryError\n")
    break_stage_3(later := shutil.copytree(checkout, tmp_path / "later", symlinks=True))
    reuse = Reuse.between(*(target.replace(tree=tree.of_directory(root)) for root in (checkout, later)))
    assert (reuse.obstacle, reuse.base.traces.get_import()) == ("BASE's import could not be traced", None)


@pytest.mark.slow
def test_track_reuses_results_from_commit_to_commit_until_told_to_run_all(tmp_path, monkeypatch):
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
    assert not any(reused for commit in stored() for _, reused in commit)


@pytest.mark.slow
def test_what_compiles_is_not_traced_and_is_reused_over_no_change_to_python(launcher, target, checkout):
    [scenario] = select(None, ["compile/stage1-fp32-mlp"])
    with open_target(launcher, tree.of_directory(checkout)) as head:
        reuse = Reuse.between(target, head)
        record = reuse.base.measure(scenario, target, print, timed=False)
        assert (record.status, record.metrics.lines_run) == ("pass", None)
        assert reuse.records(scenario, timed=False)
        break_stage_3(checkout)
        reuse = Reuse.between(target, head)
        assert (reuse.obstacle, reuse.records(scenario, timed=False)) == (None, None)
