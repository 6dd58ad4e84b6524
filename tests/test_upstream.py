"""DeepSpeed's own tests as scenarios. The tests here are made up, in the form that DeepSpeed's have."""

import itertools
import json
import math

import pytest

from commands import dsparity, git
from dsparity.analysis import upstream as two_sides
from dsparity.analysis.comparison import contrasts
from dsparity.analysis.difference import Difference
from dsparity.analysis.picking import Picks
from dsparity.catalogue import reach, upstream
from dsparity.runner.launcher import open_target
from dsparity.runner.measure import measure
from dsparity.selection import select
from dsparity.versions import own_tests, specs
from trials import planting

TESTS = """
import deepspeed, pytest, torch
from unit.common import DistributedTest

def trained(stage):
    model = torch.nn.Linear(8, 8)
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": {"stage": stage, "reduce_bucket_size": 100}}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    for _ in range(2):
        engine.backward(engine(torch.randn(2, 8, device=engine.device)).square().mean())
        engine.step()
    return engine

class TestTraining(DistributedTest):
    @pytest.mark.parametrize("stage", [1, 2])
    def test_it_runs(self, stage):
        trained(stage)

    @pytest.mark.world_size(3)
    @pytest.mark.parametrize("skipped", [False, True, True, True])
    def test_sharing(self, skipped, tmpdir):
        if skipped:
            pytest.skip("not this one")
        (tmpdir / str(torch.distributed.get_rank())).write("")
        torch.distributed.barrier()
        assert len(tmpdir.listdir()) == 3

class TestNames(DistributedTest):
    world_size = [1, 8]

    def test_greeting(self):
        assert deepspeed.greeting() == "hello"

    @pytest.mark.parametrize("word", ["hello"])
    def test_each(self, word):
        assert word == deepspeed.greeting()

    def test_never(self):
        assert torch.cuda.device_count() == 99

class TestDevice(DistributedTest):
    def test_it_runs(self):
        if deepspeed.get_accelerator().device_name() == "cpu":
            pytest.skip("needs a GPU")
        trained(2)

class TestAsTheirHarnessHasIt(DistributedTest):
    def test_bf16(self):
        from deepspeed.git_version_info import torch_info
        if tuple(map(int, torch_info["nccl_version"].split("."))) < (2, 10) or float(torch_info["cuda_version"]) < 11:
            pytest.skip("no bf16")
        assert deepspeed.accelerator.is_current_accelerator_supported()

    @pytest.fixture
    def given(self):
        return torch.randn(1)

    def test_fixture(self, given):
        gathered = [None, None]
        torch.distributed.all_gather_object(gathered, (given.item(), torch.randn(1).item()))
        assert [first == second for first, second in zip(*gathered)] == [True, False]

    def test_hub(self):
        import transformers
        transformers.AutoConfig.from_pretrained("nobody/no-such-model")

class TestHuge(TestNames):
    world_size = 8

    def test_it(self): ...

def test_without_ranks(): ...
"""
IMPORTING = """
from deepspeed import old_name
from unit.common import DistributedTest

class TestImporting(DistributedTest):
    world_size = 1

    def test_it(self): ...
"""
GREETING = "upstream/names-greeting"


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    """`renamed` changes a function and its test together, `broken` the function alone, and `wrong` the gradients."""
    copy = planting.Copy(tmp_path_factory.mktemp("upstream") / "a fork")
    (unit := copy.root / "tests" / "unit").mkdir(parents=True)
    (unit / "common.py").write_text("class DistributedTest:\n    world_size = 2\n")
    (unit / "test_all.py").write_text(TESTS)
    (unit / "test_importing.py").write_text(IMPORTING)
    (copy.root / ".gitignore").write_text("__pycache__\n")
    copy.append("__init__.py", "def greeting():\n    return 'hello'\n\nold_name = 1\n")
    git(copy.root, "init")

    def commit(tag):
        git(copy.root, "add", "--all")
        git(copy.root, "commit", "-m", tag)
        git(copy.root, "tag", tag)

    commit("sound")
    copy.replace("__init__.py", "'hello'", "'hi'")
    copy.replace("__init__.py", "old_name", "new_name")
    copy.turn_on(("all_scaled", 0.05))
    commit("broken")
    (unit / "test_all.py").write_text(
        TESTS.replace('== "hello"', '== "hi"')
        .replace('["hello"]', '["hello", "hi"]')
        .replace("test_it_runs", "test_it_trains")
    )
    (unit / "test_importing.py").write_text(IMPORTING.replace("old_name", "new_name"))
    commit("renamed")
    return copy.root


@pytest.fixture(scope="module")
def targets(fork, launcher):
    trees = (specs.resolve(name, str(fork)) for name in ("sound", "broken", "renamed"))
    with (
        open_target(launcher, next(trees)) as sound,
        open_target(launcher, next(trees)) as broken,
        open_target(launcher, next(trees)) as renamed,
    ):
        yield {"sound": sound, "broken": broken, "renamed": renamed}


@pytest.fixture(scope="module")
def listed(targets):
    return {one.id: one for one, _ in upstream.scenarios(own_tests.folder_of(targets["sound"].tree))}


def test_those_that_start_a_few_ranks_are_listed_with_their_ranks_and_cases(listed):
    assert {name.removeprefix("upstream/"): one.ranks for name, one in listed.items()} == {
        **{"training-it-runs": 2, "training-it-runs-2": 2, "names-greeting": 1, "names-never": 1},
        **{f"as-their-harness-has-it-{name}": 2 for name in ("bf16", "fixture", "hub")},
        **{"importing-it": 1, "names-each": 1, "device-it-runs": 2},
        **{"training-sharing": 3, "training-sharing-2": 3, "training-sharing-3": 3},
    }


def test_a_test_is_judged_by_the_watch_and_its_ranks_share_their_folders(listed, targets):
    trained = measure(listed["upstream/training-it-runs-2"], targets["sound"])
    assert (trained.status, trained.evidence.steps) == ("pass", ((1, 2),)), trained.reason
    assert trained.proofs == ("test_it_runs[1] held its own checks",)
    shared = [measure(listed[f"upstream/training-sharing{case}"], targets["sound"]) for case in ("", "-2")]
    assert [one.status for one in shared] == ["skip", "pass"], [one.reason for one in shared]


def contrast(name, listed, base, head):
    return two_sides.contrast(listed[name], base, head, lambda _: None)


def test_wrong_gradients_in_a_test_that_asserts_nothing_are_a_finding_though_the_head_has_dropped_it(listed, targets):
    [change] = contrast("upstream/training-it-runs", listed, targets["sound"], targets["renamed"]).changes
    assert (change.direction, change.kind, "1.05" in change.reason) == ("worse", "parity", True), change.reason


def test_a_failed_assertion_is_a_finding_unless_the_head_has_changed_the_test_to_match(listed, targets):
    [change] = contrast(GREETING, listed, targets["sound"], targets["broken"]).changes
    assert change.direction == "worse" and 'assert deepspeed.greeting() == "hello"' in change.reason
    intended = contrast(GREETING, listed, targets["sound"], targets["renamed"])
    assert (intended.changes, intended.head.status) == ((), "skip") and "HEAD has changed" in intended.head.reason


def test_a_name_that_is_gone_is_a_finding_unless_the_heads_test_has_the_new_one(listed, targets):
    gone, renamed = (
        contrast("upstream/importing-it", listed, targets["sound"], targets[one]) for one in ("broken", "renamed")
    )
    assert [(one.direction, "old_name" in one.reason) for one in gone.changes] == [("worse", True)]
    assert (renamed.changes, renamed.base.status) == ((), "skip")


def test_a_case_that_the_head_has_added_does_not_stand_for_the_one_that_failed(listed, targets):
    found = contrast("upstream/names-each", listed, targets["sound"], targets["renamed"])
    assert [one.direction for one in found.changes] == ["worse"]


def test_one_that_does_not_run_here_says_nothing(listed, targets):
    found = contrast("upstream/names-never", listed, targets["sound"], targets["broken"])
    assert (found.changes, found.base.status, found.head.status) == ((), "skip", "skip")
    assert found.head.provenance.deepspeed == targets["broken"].tree.revision


def test_one_that_wants_a_gpu_is_compared_on_the_emulated_one_unless_the_user_chose_the_cpu(listed, targets):
    def changes(device):
        sides = (targets[name].with_settings(device=device) for name in ("sound", "broken"))
        [found] = contrasts([listed["upstream/device-it-runs"]], *sides, timed=False, emulates=True)
        return found.head.is_emulated, [(one.direction, one.kind) for one in found.changes]

    assert (changes(None), changes("cpu")) == ((True, [("worse", "parity")]), (False, []))


@pytest.mark.parametrize(
    ("name", "device", "status"),
    [("bf16", "cpu", "pass"), ("bf16", "emulated", "pass"), ("fixture", "cpu", "pass"), ("hub", "cpu", "skip")],
)
def test_none_fails_or_is_skipped_for_the_way_that_it_is_run(listed, targets, name, device, status):
    scenario = listed[f"upstream/as-their-harness-has-it-{name}"].replace(gpu_branches=device == "emulated")
    record = measure(scenario, targets["sound"].with_settings(device=None))
    assert record.status == status, record.reason


def test_those_of_the_one_bit_optimizers_need_cuda(tmp_path):
    for folder in ("onebit", "zero"):
        (tmp_path / "unit" / folder).mkdir(parents=True)
        (tmp_path / "unit" / folder / "test_it.py").write_text(IMPORTING)
    assert [one.cuda_only for one, _ in upstream.scenarios(tmp_path)] == [True, False]


def test_the_tests_are_those_of_the_older_commit_on_whichever_side(targets):
    old, new = targets["sound"].tree, targets["renamed"].tree
    assert own_tests.older_first(old, new) == own_tests.older_first(new, old) == (old, new)
    assert own_tests.folder_of(specs.resolve(None, None)) is None


def test_a_test_that_the_map_lacks_is_picked_if_it_names_what_has_changed(targets):
    base, head = targets["sound"].tree, targets["broken"].tree
    tests = list(upstream.scenarios(own_tests.folder_of(base)))
    words = {one.id: test.words for one, test in tests} | dict.fromkeys(map(str, range(100)), ())
    candidates = [*select("standard"), *(one for one, _ in tests)]
    picks = Picks(Difference.between(base.package, head.package), candidates, math.inf, words)
    assert GREETING in [one.id for one in itertools.islice(picks, 60)]


def test_the_two_maps_join_without_losing_who_runs_what():
    ours, theirs = reach.shipped(), reach.shipped(reach.OF_TESTS)
    joined = ours.joined(theirs)

    def runners(known):
        groups = known.functions["runtime/zero/stage3.py"]["DeepSpeedZeroOptimizer_Stage3.step"].values()
        return {name for group in groups for bit, name in enumerate(known.seconds) if known.members(group) >> bit & 1}

    assert runners(theirs) and runners(joined) == runners(ours) | runners(theirs)


def test_the_commands_take_their_ids_and_a_release_has_none(fork, tmp_path):
    done = dsparity(
        "compare",
        "sound",
        "broken",
        "--repo",
        fork,
        "-k",
        GREETING,
        "--budget",
        "1m",
        "--json",
        "out.json",
        cwd=tmp_path,
    )
    [record] = json.loads((tmp_path / "out.json").read_text())["scenarios"]
    assert (done.returncode, record["status"]) == (1, "fail"), done.stdout + done.stderr
    assert f"dsparity run -k {GREETING} --deepspeed" in record["reproduce"]["native"]
    refused = dsparity("run", "-k", "upstream/*")
    assert refused.returncode == 2 and "comes without its tests" in refused.stderr
