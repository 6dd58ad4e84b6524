"""Which scenarios `compare` picks for a change, and what it does with its budget."""

import itertools
import json
import math
import re
import shutil
import time

import pytest

from commands import dsparity
from dsparity.analysis.comparison import Unwatched
from dsparity.analysis.difference import Difference
from dsparity.analysis.picking import Picks
from dsparity.catalogue import reach
from dsparity.catalogue.crossings import parts
from dsparity.hunt import crossing, piling
from dsparity.hunt.gate import Gate
from dsparity.runner.launcher import open_target
from dsparity.selection import catalogue, select
from dsparity.versions import specs, statements, tree
from trials import PINNED

UNSCALING = "runtime/fp16/unfused_optimizer.py", "combined_scale = self.loss_scale_config.cur_scale"
FETCHING = "runtime/zero/parameter_offload.py", "FWD_MODULE_STACK.append(sub_module)"


@pytest.fixture
def edit(tmp_path):
    """Gives the difference that a replacement makes to a copy of one of the pinned release's files."""

    def edited(file, *pairs):
        changed = text = (specs.resolve(None, None).package / file).read_text()
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            changed = changed.replace(old, new)
        for side, source in (("base", text), ("head", changed)):
            (tmp_path / side / file).parent.mkdir(parents=True)
            (tmp_path / side / file).write_text(source)
        return Difference.between(tmp_path / "base", tmp_path / "head")

    return edited


def first(difference, count=5):
    runnable = [one for one in select("full") if not one.cuda_only]
    return list(itertools.islice(Picks(difference, runnable, math.inf), count))


def test_the_map_is_of_the_pinned_release_and_of_every_scenario_that_runs_without_cuda():
    known = reach.shipped()
    assert known.release == PINNED, "run `make coverage`"
    wanted = {name for name, one in catalogue().items() if not one.cuda_only}
    assert known.seconds.keys() == wanted, "run `make coverage`, with `NEW=1` if scenarios were only added"


def test_a_change_to_one_optimizer_picks_the_trainings_that_use_it(edit):
    for one in first(edit(*UNSCALING, "combined_scale = 1.0")):
        assert (one.workload.stage, one.workload.precision.weights) in ((0, "fp16"), (0, "bf16"))


def test_a_change_that_all_trainings_reach_is_tried_at_every_stage_and_precision(edit):
    picked = {one.id for one in first(edit("runtime/engine.py", "self.micro_steps += 1", "self.micro_steps += 2"), 40)}
    assert {f"zero/stage{stage}-{dtype}-mlp" for stage in range(4) for dtype in ("fp32", "bf16", "fp16")} <= picked


def test_a_change_to_a_stream_picks_emulated_scenarios(edit):
    picked = first(edit("runtime/zero/stage_1_and_2.py", "stream.wait_stream(producer_stream)", "pass"))
    assert picked[0].gpu_branches and picked[0].workload.stage in (1, 2)


@pytest.mark.parametrize(
    ("file", "word"),
    [
        ("compile/passes/zero_1_and_2_compile.py", r"deepcompile-stage[12]"),
        ("compile/passes/offload_parameters.py", "offload-parameters"),
        ("compile/passes/offload_adam_states.py", "offload-optimizer"),
    ],
)
def test_a_change_to_a_pass_of_deepcompile_picks_a_training_that_it_compiles(edit, file, word):
    assert re.search(word, first(edit(file, "gm.graph", "gm.other"), 1)[0].id)


@pytest.mark.parametrize(
    ("source", "word"),
    [
        (b"def init_z1(schedule):\n    schedule.append((0, [zero_1_and_2_compile.add_z2_reduce]))\n", "compile-stage2"),
        (b"def init_z1_and_2(engine):\n    engine.step()\n", "compile-stage[12]"),
        (b"def unheard_of(engine):\n    engine.step()\n", "schedule/"),
    ],
)
def test_a_file_that_the_pinned_release_lacks_goes_by_where_its_code_went_or_by_its_folder(source, word):
    changed = {"compile/init_z1.py": statements.of_source(source)}
    assert any(re.search(word, one.id) for one in first(Difference(changed, changed, ())))


def test_a_change_to_a_file_that_no_training_runs_does_not_go_by_its_folder(edit):
    picks = Picks(edit("autotuning/autotuner.py", "self.args = args", "self.args = None"), select("standard"), math.inf)
    assert not [name for name in picks.chances if not catalogue()[name].cuda_only]


def test_on_a_gpu_a_change_to_a_kernel_picks_the_scenarios_that_the_map_cannot_have(edit):
    changed = edit(
        "runtime/zero/partition_parameters.py", "get_weight_quantizer().dequantize", "get_weight_quantizer().restore"
    )
    picked = itertools.islice(Picks(changed, select("full"), math.inf), 20)
    assert "training/stage3-fp16-quantized-weights" in {one.id for one in picked}


def test_a_changed_default_picks_the_scenarios_that_run_the_code_which_reads_it(copy_with, target):
    head = copy_with(
        "runtime/zero/config.py", "zero_hpz_partition_size: int = Field(1,", "zero_hpz_partition_size: int = Field(2,"
    )
    changed = Difference.between(target.tree.package, head / "deepspeed")
    assert "runtime/zero/partition_parameters.py" in changed.users
    assert any("hpz" in one.id for one in first(changed, 12))


def test_a_change_to_native_code_picks_the_trainings_that_load_it(edit):
    picked = first(edit("ops/csrc/adagrad/cpu_adagrad.cpp", "#include", "# include"), 1)
    assert "adagrad" in picked[0].id


def test_a_changed_statement_that_only_dear_scenarios_run_is_soon_picked_beside_a_common_one(edit):
    picked = first(edit("runtime/engine.py", "offload_ckpt_dir", "offload_folder", "self.global_steps += 1", "pass"), 6)
    assert any(getattr(one.workload, "swaps", False) for one in picked)


def test_a_change_to_the_script_that_a_checkpoint_carries_picks_those_that_run_its_copy(edit):
    picked = first(edit("utils/zero_to_fp32.py", "del shard_state_dict\n", "pass\n"), 3)
    assert any("export-script" in one.id for one in picked)


def test_a_change_that_no_training_reaches_gets_the_quick_suite(edit):
    picked = first(edit("launcher/runner.py", "result.wait()", "result.wait(1)"), 100)
    assert picked and all(one.quick and not one.workload.compiles for one in picked)


@pytest.mark.parametrize("own", ["", "--with-groups", "--without-a", "--with-groups--without-a"])
def test_one_with_a_further_workaround_goes_by_the_candidate_that_it_was_made_from(edit, own):
    plain = catalogue()["training/stage2-accumulation"]
    picks = Picks(edit(*UNSCALING, "combined_scale = 1.0"), [plain.replace(id=plain.id + own)], math.inf)
    assert picks.has_time_for(f"{plain.id}{own}--without-b--without-c")


def test_out_of_time_the_likeliest_still_runs_and_the_rest_is_named(edit):
    picks = Picks(edit(*UNSCALING, "combined_scale = 1.0"), select("full"), time.monotonic())
    [only] = picks
    assert len(picks.chances) > 10 and only.id not in picks.chances


@pytest.fixture
def copy_with(tmp_path, target):
    def copied(file, old, new):
        path = shutil.copytree(target.tree.package, tmp_path / "head" / "deepspeed", symlinks=True) / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        return tmp_path / "head"

    return copied


def test_compare_finds_what_the_quick_suite_lacks_and_says_what_it_left_out(copy_with, tmp_path):
    head = copy_with(
        "runtime/lr_schedules.py", "return self.inverse_log_warm_up *", "return 0.5 * self.inverse_log_warm_up *"
    )
    done = dsparity("compare", PINNED, head, "--budget", "1s", "--json", "out.json", cwd=tmp_path)
    document = json.loads((tmp_path / "out.json").read_text())
    assert (done.returncode, document["findings"][0]["head"], document["unmeasured"]) == (1, "fail", []), done.stderr
    assert document["left_out"][0] in done.stdout and "got worse" in done.stderr


def test_within_a_budget_a_later_pick_is_run_on_the_base_only_if_it_fails_on_the_head(copy_with, launcher, target):
    line = "        self.global_steps += 1\n"
    head = copy_with("runtime/engine.py", line, f"{line}        assert self.zero_optimization_stage() != 1\n")
    gate = Gate(select(None, ["life/stage?-unfreezing-anew"]), time.monotonic() + 600, explores=False)
    with open_target(launcher, tree.of_directory(head)) as changed:
        list(gate.run(target, changed, None, Unwatched()))
    found = gate.comparison(())
    assert [one.scenario for one in found.findings] == ["life/stage1-unfreezing-anew"] and not found.unmeasured
    assert (found.lines.touched, found.lines.missed) == (found.lines.ran, ())
    assert len(found.passed_on_head) >= 2 and len(found.passed_on_head) + len(found.scenarios) == 4


@pytest.mark.slow
def test_a_rare_habit_is_crossed_with_common_ones_which_finds_what_needs_both(copy_with, launcher, target):
    line = "        self.optimizer.reload_states(non_blocking=non_blocking)\n"
    head = copy_with("runtime/engine.py", line, f"{line}        assert len(self.optimizer.param_groups) == 1\n")
    gate = Gate(select("full"), time.monotonic() + 600, explores=True)
    with open_target(launcher, tree.of_directory(head)) as changed:
        found = next(one for _ in gate.run(target, changed, None, Unwatched()) if (one := gate.comparison(())).findings)
    name = found.findings[0].scenario
    assert "--with-" in name and "groups" in name
    assert [one.fingerprint for one in select(None, [name])] == [
        one.fingerprint for one in found.scenarios if one.id == name
    ]


def piles_for(difference, target, seconds=280):
    picks = Picks(difference, [one for one in select("full") if not one.cuda_only], time.monotonic() + seconds)
    crossings = crossing.Crossings(picks, [target])
    crossings.pile()
    return picks, crossings


def test_a_dozen_piles_have_most_habits_that_are_tried_at_stage_3(edit, target):
    _, crossings = piles_for(edit(*FETCHING, "pass; " + FETCHING[1]), target)
    inside = {name for one in itertools.islice(crossings, 12) for name in piling.inside(one.id)}
    alone = {one.id for one in select("full", ["training/stage3-*"]) if len(one.traits) == 2}
    alone = {name for name in alone - set(reach.shipped().failing) if not catalogue()[name].workload.settings}
    assert len(alone & inside) > 0.8 * len(alone) > 40


def test_nothing_is_piled_where_there_is_time_for_each_scenario(edit, target):
    assert not list(piles_for(edit(*FETCHING, "pass; " + FETCHING[1]), target, seconds=10**6)[1])


def test_the_scenarios_of_a_pile_come_next_if_it_got_worse_and_late_if_it_passed(edit, target):
    picks, crossings = piles_for(edit(*FETCHING, "pass; " + FETCHING[1]), target)
    passing, worse = itertools.islice(crossings, 2)
    picks.put_off(cleared := crossings.inside(passing.id))
    assert min(map(list(picks.chances).index, cleared)) > 100
    picks.suspect(suspects := crossings.inside(worse.id))
    assert {one.id for one in itertools.islice(crossings.between_picks(), len(suspects))} == set(suspects)


@pytest.mark.slow
def test_a_change_that_all_trainings_reach_and_one_rare_habit_shows_is_found_and_named(copy_with, launcher, target):
    line = "        self.global_steps += 1\n"
    fault = "        assert not any(isinstance(one, torch.nn.GRU) for one in self.module.modules())\n"
    head = copy_with("runtime/engine.py", line, line + fault)
    gate = Gate(select("full"), time.monotonic() + 600, explores=True)
    with open_target(launcher, tree.of_directory(head)) as changed:
        named = (
            {one.scenario for one in gate.comparison(()).findings} for _ in gate.run(target, changed, None, Unwatched())
        )
        found = next(one for one in named if "training/stage3-recurrent" in one)
    assert any("--with-" in name for name in found)


def test_the_halves_of_a_crossing_keep_what_their_traits_need(target):
    rows = list(crossing.rows(catalogue()["training/stage2-accumulation"], [target]))[:4]
    for row in rows:
        whole, halves = set(parts(row.id)[1]), [set(parts(one.id)[1]) for one in crossing.halves(row.id)]
        assert len(halves) == 2 and set.union(*halves) == whole and whole not in halves
    assert rows


def test_a_crossing_that_the_user_names_is_reported_though_the_base_fails_it(target, faulty):
    chosen = select(None, ["training/stage2-accumulation--with-groups"])
    gate = Gate(chosen, time.monotonic() + 600, explores=False)
    list(gate.run(faulty(("all_scaled", 0.05)), target, None, Unwatched()))
    assert [one.scenario for one in gate.comparison(()).mended if one.kind == "parity"] == [chosen[0].id]


@pytest.mark.slow
def test_time_that_is_left_goes_to_a_hunt_which_finds_what_no_scenario_has(copy_with, launcher, target):
    line = "        self.global_steps += 1\n"
    head = copy_with("runtime/engine.py", line, f"{line}        assert self.zero_optimization_stage() == 1\n")
    gate = Gate(select(None, ["zero/stage1-fp32-mlp-torch-adam"]), time.monotonic() + 90, explores=True)
    with open_target(launcher, tree.of_directory(head)) as changed:
        list(gate.run(target, changed, None, Unwatched()))
    found = gate.comparison(())
    assert found.hunted and found.exit_code == 1
    assert {(one.kind, one.scenario.partition("/")[0]) for one in found.findings} == {("crash", "hunt")}
    assert "DSPARITY_PROJECT" in found.scenarios[-1].reproduce["native"]
