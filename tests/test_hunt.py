"""`dsparity hunt`: what it draws, and what it makes of a fault that no scenario has."""

import ast
import sys
from random import Random

import pytest

from commands import dsparity, run
from dsparity.analysis.comparison import Unwatched
from dsparity.catalogue.draws import Draw
from dsparity.catalogue.traits import CORE, TRAITS
from dsparity.configs import project
from dsparity.defects.releases import PINNED
from dsparity.hunt import drawing, posting, scripts, sorting
from dsparity.hunt.hunting import Hunt
from dsparity.hunt.notebook import Notebook
from dsparity.runner.measure import measure
from dsparity.runner.shrinking import shrink
from dsparity.schemas.errors import UsageError

CLUTTERED = Draw(traits=("stage2", "fp32", "no-offload", "one-batch", "tied", "sgd", "buffers"), sizes=(20, 9, 11))


def hunt_on(target, draws, folder, monkeypatch, most=None):
    monkeypatch.setattr(Hunt, "_draw", lambda _, number: draws[number % len(draws)])
    Hunt(target, Notebook.open(folder), folder, Unwatched()).run(600, most or len(draws))
    return Notebook.open(folder)


def test_a_seed_draws_the_same_valid_trainings_of_every_size():
    first, second = ([drawing.fresh(Random(seed), "cpu") for seed in range(40)] for _ in range(2))
    assert first == second and len(set(map(str, first))) == 40
    assert {draw.ranks for draw in first} == {1, 2, 3, 4}
    assert not any(draw.scenario("hunt/draw").cuda_only for draw in first)


def test_a_new_defect_is_shrunk_and_gets_a_script_that_shows_it(faulty, tmp_path, monkeypatch):
    book = hunt_on(faulty(("all_scaled", 0.5), stage=2), [CLUTTERED, CLUTTERED.replace(ranks=3)], tmp_path, monkeypatch)

    [finding] = book.new
    assert finding.draw == Draw(traits=("stage2", "fp32", "no-offload", "one-batch"), ranks=1)
    assert finding.confirmed and "is off by" in finding.output
    folder = tmp_path / finding.draw.name
    script = ast.parse((folder / "repro.py").read_text())
    imported = {alias.name for node in script.body if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"torch", "deepspeed"}
    assert "is scaled by 1.5" in (folder / "report.md").read_text()
    [kept] = project.scenarios(folder / "dsparity.toml")
    assert kept.fingerprint == finding.draw.scenario(kept.id).fingerprint


def test_a_hunt_goes_on_where_it_stopped_and_sets_a_standing_defect_aside(target, tmp_path, monkeypatch):
    sound = CLUTTERED.replace(ranks=1)
    listed = Draw(traits=("stage0", "fp32", "no-offload", "one-batch", "scalar", "clipping"), ranks=1)
    first = hunt_on(target, [sound, listed], tmp_path, monkeypatch, most=1)
    assert (first.drawn, first.findings) == (1, []) and first.lines["runtime/zero/stage_1_and_2.py"]

    book = hunt_on(target, [sound], tmp_path, monkeypatch)
    assert (book.drawn, book.statuses, book.new) == (2, {"pass": 1, "fail": 1}, [])
    assert [finding.defect for finding in book.findings] == ["clipping-refuses-scalars"]


def test_a_listed_defect_at_a_stage_that_is_without_it_is_new(target):
    draw = Draw(traits=("stage1", "frozen", "export"), ranks=1)
    record = measure(draw.scenario("hunt/draw"), target, timed=False, metered=False)
    assert sorting.standing(record) == "stage1-export-drops-frozen"
    assert sorting.standing(record.replace(config={"zero_optimization": {"stage": 2}})) is None


@pytest.mark.parametrize(("stage", "meets"), [("stage1", True), ("stage2", False)])
def test_a_draw_meets_a_listed_defect_at_its_stage_and_nears_it_at_another(stage, meets):
    draw = Draw(traits=(stage, "frozen", "export"))
    assert sorting.meets_a_standing_defect(draw, PINNED, "cpu") == meets
    assert sorting.nears_a_standing_defect(draw, PINNED, "cpu")
    assert not sorting.nears_a_standing_defect(draw.with_traits({stage, "tied"}), PINNED, "cpu")


def test_another_trigger_of_a_listed_crash_is_standing_but_its_words_alone_are_not(
    target, faulty, tmp_path, monkeypatch
):
    draw = Draw(traits=("stage0", "fp32", "no-offload", "one-batch", "failed-forward", "profiled"), ranks=1)
    [finding] = hunt_on(target, [draw], tmp_path / "sound", monkeypatch).findings
    assert finding.defect == "timers-refuse-two-passes"
    planted = faulty(("raises", "timer is not started"))
    assert hunt_on(planted, [draw.with_traits(set(draw.traits) - {"failed-forward"})], tmp_path, monkeypatch).new


def test_a_failure_is_shrunk_to_the_plainest_of_like_traits():
    draw = Draw(traits=("stage2", "fp32", "no-offload", "one-batch", "mostly-frozen", "grown"), ranks=3)

    def fails(_, rest):
        return bool({"frozen", "mostly-frozen"} & set(rest.traits) and {"universal", "grown"} & set(rest.traits))

    assert set(shrink(draw, drawing.smaller, fails).traits) - CORE == {"frozen", "universal"}


def test_a_clear_refusal_is_no_defect(target):
    refused = Draw(traits=("stage2", "accumulation"), settings={"zero_optimization.contiguous_gradients": False})
    scenario = refused.scenario("hunt/draw")
    scenario = scenario.replace(workload=scenario.workload.replace(loop_options=("no-sync",)))
    assert sorting.is_refusal(sorting.fault_of(measure(scenario, target, timed=False, metered=False)))


def test_nor_is_an_option_that_is_supported_only_with_another(target):
    scenario = Draw(traits=("stage3", "offload-states"), ranks=1).scenario("hunt/draw")
    assert sorting.is_refusal(sorting.fault_of(measure(scenario, target, timed=False, metered=False)))


def test_nor_is_a_config_that_the_schema_refuses(target):
    scenario = Draw(traits=("stage3", "no-norm"), ranks=1).scenario("hunt/draw")
    assert sorting.is_refusal(sorting.fault_of(measure(scenario, target, timed=False, metered=False)))


def test_a_value_that_the_schema_does_not_take_is_no_refusal(target):
    draw = Draw(traits=("stage2",), ranks=1, settings={"zero_optimization.overlap_comm": [1]})
    fault = sorting.fault_of(measure(draw.scenario("hunt/draw"), target, timed=False, metered=False))
    assert fault.exception == "ValidationError" and not sorting.is_refusal(fault)


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ("stage2 accumulation coalesced-reduction clipping tied export edit-gradients groups warmup", None),
        ("stage2 fp16 overflowing-step step-lr teacher masked-step attention resume", None),
        ("stage1 accumulation pipeline", None),
        ("stage1 ulysses", None),
        ("stage1 frozen export", "blocks.1.up.weight is missing"),
        ("stage0 scalar clipping", "output with shape [] doesn't match"),
    ],
)
def test_a_script_fails_only_where_deepspeed_does(target, tmp_path, traits, words):
    failure = scripts.tried(Draw(traits=tuple(traits.split())), "a fault", target, tmp_path / "repro.py")
    assert words in failure.detail if words else failure is None, failure
    text = (tmp_path / "repro.py").read_text()
    assert "from dsparity" not in text and ("TransformerEncoderLayer" in text) == ("attention" in traits)


def test_the_script_of_every_draw_names_only_what_it_defines(target, tmp_path):
    draws = [draw for seed in range(20) if scripts.has_script(draw := drawing.fresh(Random(seed), "cpu"))]
    for number, draw in enumerate(draws):
        assert scripts.written(draw, "a fault", target, tmp_path / f"script{number}.py") is None
    done = run([sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", tmp_path])
    assert len(draws) > 10 and done.returncode == 0, done.stdout


def test_a_kept_finding_reads_back_with_its_numbers(tmp_path):
    draw = CLUTTERED.replace(ranks=3, settings={"zero_optimization.reduce_bucket_size": 64})
    (tmp_path / "dsparity.toml").write_text(posting.as_toml(draw))
    assert project.scenarios(tmp_path / "dsparity.toml")[0].workload == draw.scenario("project/kept").workload


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ('["stage9"]', "no trait is called 'stage9'"),
        ('["stage1", "stage2"]', "exclude"),
        ('["zero-init"]', "needs"),
        ('["stage2", "overlap", "no-overlap"]', "both set zero_optimization.overlap_comm"),
        *(
            (f'["stage1", "accumulation", "pipeline", "{trait}"]', f"{trait} cannot act inside a pipeline")
            for trait in ("zero-grad", "two-forwards", "edit-gradients", "discarded-gradients", "steps-counted")
        ),
    ],
)
def test_a_kept_training_that_makes_no_sense_is_refused(tmp_path, traits, words):
    (tmp_path / "dsparity.toml").write_text(f"[trainings.mine]\ntraits = {traits}\n")
    with pytest.raises(UsageError, match=f"trainings.mine.*{words}"):
        project.scenarios(tmp_path / "dsparity.toml")


def test_any_trait_alone_makes_a_training_or_says_what_it_needs():
    refused = set()
    for name in TRAITS:
        try:
            Draw(traits=(name,)).scenario("hunt/draw")
        except UsageError:
            refused.add(name)
    assert {"four-way", "zero-init"} < refused and "tied" not in refused


@pytest.mark.parametrize(("option", "words"), [("--for=soon", "write a time"), ("--near=0.20.3", "GOOD..BAD")])
def test_bad_input_gets_one_line_and_exit_2(tmp_path, option, words):
    done = dsparity("hunt", option, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and words in done.stderr


@pytest.mark.slow
def test_near_a_change_it_reports_the_changed_lines_that_it_reached(tmp_path):
    done = dsparity("hunt", "--near", "0.20.2..0.20.3", "--draws", 4, cwd=tmp_path)
    assert done.returncode in (0, 1), done.stderr
    assert "4 trainings in" in done.stdout and "changed ones among them" in done.stdout
