"""Stock asv and `dsparity track`, on a git repository of DeepSpeed with planted commits."""

import json
import math
import re
import shutil
import sys

import pytest
from asv.results import Results

from commands import CHECKOUT, dsparity, git, run
from dsparity.asv_plugin import merging
from dsparity.schemas.measurement import Metrics
from dsparity.schemas.record import Record
from dsparity.selection import catalogue
from dsparity.storage import results as store
from measuring import untimed
from trials import planting

SCENARIO = "zero/stage3-fp32-mlp-torch-adam"
SCORE = f"track_score.*{SCENARIO}"


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    """Its tags, in order: base, sound1, sound2, planted, later1, later2, and then on a branch broken and fixed."""
    copy = planting.Copy(tmp_path_factory.mktemp("fork") / "DeepSpeed")
    root = copy.root
    (root / ".gitignore").write_text("__pycache__\n")
    git(root, "init", "--initial-branch=trunk")

    def commit(name, code="# a harmless change"):
        copy.append("__init__.py", code)
        git(root, "add", "--all")
        git(root, "commit", "--message", name)
        git(root, "tag", name)

    for name in ("base", "sound1", "sound2"):
        commit(name)
    git(root, "checkout", "-b", "side")
    commit("broken", code="def (:")
    copy.replace("__init__.py", "def (:", "")
    commit("fixed")
    git(root, "checkout", "trunk")
    copy.turn_on(("all_scaled", 0.01))
    for name in ("planted", "later1", "later2"):
        commit(name)
    return root


@pytest.fixture
def asv(fork, tmp_path):
    """Runs stock asv in a copy of the checkout's suite, with no terminal and no machine file."""
    shutil.copy(CHECKOUT / "asv.conf.json", tmp_path)
    shutil.copytree(CHECKOUT / "benchmarks", tmp_path / "benchmarks")
    return lambda *arguments, **env: run(
        [sys.executable, "-m", "asv", *arguments], cwd=tmp_path, DSPARITY_REPO=fork, **env
    )


def stored(results, fork, ref, measure):
    """asv's own value and statistics for the scenario."""
    (file,) = results.glob(f"*/{git(fork, 'rev-parse', ref)[:8]}-*.json")
    result, key, params = Results.load(str(file)), f"zero.Zero.track_{measure}", [[repr(SCENARIO)]]
    return result.get_result_value(key, params)[0], result.get_result_stats(key, params)[0]


@pytest.mark.slow
def test_find_names_the_commit_that_planted_the_fault(asv, fork):
    done = asv("find", "base..later2", SCORE)
    assert f"Greatest regression found: {git(fork, 'rev-parse', 'planted')[:8]}" in done.stdout, (
        done.stdout + done.stderr
    )


@pytest.mark.slow
def test_continuous_is_a_gate(asv):
    done = asv("continuous", "--bench", SCORE, "sound2", "planted")
    assert done.returncode == 1, done.stdout + done.stderr
    assert "PERFORMANCE DECREASED" in done.stdout


@pytest.mark.slow
def test_continuous_fails_on_a_second_fault_that_leaves_the_score_alone(asv, fork):
    git(fork, "checkout", "--detach", "planted")
    switch = fork / "deepspeed" / "planted.json"
    switch.write_text(switch.read_text().replace('"faults": {', '"faults": {"no_weight_decay": [], '))
    git(fork, "commit", "--all", "--message", "worse")
    git(fork, "tag", "worse")
    git(fork, "checkout", "trunk")
    done = asv("continuous", "--bench", SCORE, "planted", "worse")
    assert (done.returncode, "| Change" in done.stdout) == (1, False), done.stdout + done.stderr
    assert re.search(f"{SCENARIO}: fail -> fail: step \\d+: update of", done.stdout)


def test_merging_keeps_a_failure_over_a_later_pass_and_a_verdict_over_a_later_skip(faulty, target, tmp_path):
    failed, passed = untimed(SCENARIO, faulty(("all_scaled", 0.01))), untimed(SCENARIO, target)
    skipped = untimed(catalogue()[SCENARIO].replace(cuda_only=True), target)
    for number, (earlier, later) in enumerate([(failed, passed), (passed, skipped)]):
        shards = tmp_path / f"earlier{number}", tmp_path / f"later{number}"
        for shard, record in zip(shards, (earlier, later), strict=True):
            store.RecordFolder(folder=shard / "machine" / "commit.records").put(record)
            (shard / "benchmarks.json").write_text("{}")
        merging.merge(shards[1], shards[0])
        assert store.newest_record(shards[0]).status == earlier.status != later.status


def test_run_honours_bench_and_publish_draws_it(asv, fork, tmp_path):
    done = asv("run", "sound2..planted", "--bench", SCENARIO)
    assert done.returncode == 0, done.stdout + done.stderr
    results = tmp_path / ".asv" / "results"
    assert store.stored_ids(results) == {SCENARIO}
    assert stored(results, fork, "planted", "score")[0] == 5  # 1% is some 5,000 times what fp32 is allowed
    assert math.isnan(stored(results, fork, "planted", "gpu_bytes")[0])
    seconds, statistics = stored(results, fork, "planted", "step_seconds")
    assert statistics["repeat"] == 15
    assert statistics["q_25"] <= seconds <= statistics["q_75"]
    assert not (tmp_path / ".asv" / "env").exists()

    assert asv("publish").returncode == 0
    assert '<script src="https://' not in (tmp_path / ".asv" / "html" / "asv.html").read_text()


@pytest.mark.parametrize(
    ("env", "words"),
    [({"DSPARITY_SUITE": "huge"}, "no suite 'huge'"), ({"DSPARITY_RANKS": "0"}, "DSPARITY_RANKS is '0'")],
)
def test_a_bad_setting_is_named(asv, env, words):
    done = asv("run", **env)
    assert done.returncode != 0
    assert words in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_track_goes_past_a_broken_commit_and_then_measures_only_what_is_missing(fork, tmp_path):
    results, other = tmp_path / "out dir" / "results", "zero/stage0-fp32-mlp-torch-adam"

    def track(span, name):
        done = dsparity("track", span, "--repo", fork, "-k", name, "--out", "out dir", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done

    first = track("sound2..fixed", SCENARIO)
    assert f"{SCENARIO} pass -> fail: crash: the import raised SyntaxError" in first.stdout
    assert [stored(results, fork, ref, "score")[0] for ref in ("sound2", "broken", "fixed")] == [1, 10_000, 1]
    records = {path: path.read_bytes() for path in results.rglob("*.record")}
    commits = {Record.model_validate_json(text).provenance.deepspeed.commit for text in records.values()}
    assert commits == set(git(fork, "rev-parse", "sound2", "broken", "fixed").split())
    assert json.loads((results.parent / "html" / "index.json").read_text())["params"]["branch"] == ["side"]

    assert "0 of 3 results to measure" in track("sound2..fixed", SCENARIO).stderr
    assert "1 of 1 results to measure" in track("fixed", other).stderr
    assert {path: path.read_bytes() for path in records} == records
    assert stored(results, fork, "fixed", "score")[0] == 1  # a narrower run keeps what the others stored


def test_an_infinite_figure_is_never_stored():
    """One would make `asv publish` allocate without end."""
    with pytest.raises(ValueError, match="finite"):
        Metrics(max_diff=math.inf)


def test_hardware_and_stacks_never_share_a_series(launcher):
    on_gpu = launcher.replace(gpus=("NVIDIA H100",), settings=launcher.settings.replace(device="cuda"))
    variants = [
        launcher,
        launcher.replace(hardware=launcher.hardware.replace(cpu="Another")),
        launcher.replace(stack=launcher.stack.replace(torch="9.9")),
        launcher.replace(settings=launcher.settings.replace(ranks=4)),
        launcher.replace(settings=launcher.settings.replace(seed=1)),
        on_gpu,
        on_gpu.replace(gpus=("NVIDIA H100",) * 2),
        on_gpu.replace(stack=launcher.stack.replace(nccl="9.9")),
        on_gpu.replace(hardware=launcher.hardware.replace(driver="999")),
    ]
    assert len({(one.series.machine, one.series.name) for one in variants}) == len(variants)


@pytest.mark.slow
def test_shards_split_a_range_and_merge_into_one_dashboard(fork, tmp_path):
    other = "zero/stage0-fp32-mlp-torch-adam"
    for out, span, name, *shard in (
        ("a", "sound2..planted", SCENARIO, "--shard", "1/2"),
        ("b", "sound2..planted", SCENARIO, "--shard", "2/2"),
        ("c", "planted", other),
    ):
        done = dsparity("track", span, "--repo", fork, "-k", name, "--out", out, *shard, cwd=tmp_path)
        assert (done.returncode, "1 of 1 results" in done.stderr) == (0, True), done.stderr

    (unfinished,) = (tmp_path / "c" / "results").glob("*/*.records")  # as a killed shard leaves its last commit
    shutil.copytree(unfinished, unfinished.with_name(f"00000000{unfinished.name[8:]}"))

    done = dsparity("publish", "--out", "all", "--merge", "c", "--merge", "a", "--merge", "b", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    (graph,) = (tmp_path / "all" / "html" / "graphs").glob("arch-*/**/zero.Zero.track_score.json")
    assert [scores for _, scores in json.loads(graph.read_text())] == [[None, 1], [5, 5]]
    assert len(list((tmp_path / "all" / "results").rglob("*.record"))) == 4
