"""`compare` and `bisect` on the real DeepSpeed, with changes planted in it."""

import json
import re

import pytest
from junitparser import JUnitXml

from commands import dsparity, git
from dsparity.analysis import lineage
from dsparity.analysis.bisection import bisect
from dsparity.analysis.comparison import compare
from dsparity.analysis.contrast import contrast, with_time
from dsparity.report import bisection as view
from dsparity.runner import interleaving
from dsparity.schemas.errors import UsageError
from dsparity.selection import select
from trials import PINNED, planting

CHEAP = "zero/stage1-fp32-mlp-torch-adam"

WRONG, CHATTY, SLOW = ("all_scaled", 0.01), ("extra_collective", 4), ("slowdown", 0.1)
#: The faults that are on, by the number of the commit at which they start.
HISTORY = {3: [CHATTY], 14: [CHATTY, "unimportable"], 15: [CHATTY], 19: [CHATTY, WRONG]}
HISTORY |= {30: [CHATTY], 32: [CHATTY, ("raises", "planted")], 33: [CHATTY, SLOW]}
SCRIPT = """
import sys, deepspeed, torch
model = torch.nn.Linear(8, 8)
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=sys.argv[1])
for _ in range(20):
    engine.backward(engine(torch.randn(2, 8)).square().mean())
    engine.step()
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return planting.Copy(tmp_path_factory.mktemp("gate") / "a fork")


@pytest.fixture(scope="module")
def fork(checkout):
    """A repository whose commits are tagged c0 to c33."""
    root = checkout.root
    (root / ".gitignore").write_text("__pycache__\n")
    git(root, "init")
    git(root, "remote", "add", "origin", "https://user:token@git.example/team/fork.git")
    for number in range(34):
        if number in HISTORY:
            checkout.turn_on(*HISTORY[number])
        git(root, "add", "--all")
        git(root, "commit", "--allow-empty", "-m", f"Change [bold]{number}")
        git(root, "tag", f"c{number}")
    return root


@pytest.fixture
def edited(checkout, fork):
    yield checkout.turn_on
    git(fork, "checkout", ".")


@pytest.fixture
def search(launcher, fork, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DSPARITY_CACHE", str(tmp_path_factory.getbasetemp() / "gate-cache"))  # for the commits' trees
    return lambda good, bad, kind=None: bisect(
        lineage.between(good, bad, str(fork)), select(None, [CHEAP]), launcher, kind
    )


def test_compare_reports_each_kind_in_each_form(fork, edited, tmp_path):
    edited(WRONG, CHATTY, ("hoard", 100_000), SLOW)
    (tmp_path / "ok.toml").write_text('[[change]]\nscenario = "zero/*"\nkind = "traffic"\nreason = "It is needed."\n')
    files = ["--json", "out.json", "--markdown", "out.md", "--junit", "out.xml", "--acknowledged", "ok.toml"]

    done = dsparity("compare", PINNED, fork, "-k", CHEAP, *files, cwd=tmp_path)

    assert done.returncode == 1, done.stderr
    document = json.loads((tmp_path / "out.json").read_text())
    findings = {finding["measure"]: finding for finding in document["findings"]}
    assert {finding["kind"] for finding in findings.values()} == {"parity", "memory", "time"}
    assert {"scenario": CHEAP, "base": "pass", "head": "fail"}.items() <= findings["status"].items()
    assert findings["state_bytes"]["head"] - findings["state_bytes"]["base"] == 400_000
    assert [(one["head"] - one["base"], one["because"]) for one in document["acknowledged"]] == [
        (16, "It is needed."),
        (1, "It is needed."),
    ]
    [record] = document["scenarios"]
    assert (document["schema"], document["inconclusive"], record["status"]) == (1, [], "fail")
    assert record["metrics"]["step_seconds"] > 0.1 and len(record["metrics"]["step_samples"]) >= 4
    for text in (done.stdout, (tmp_path / "out.md").read_text(), (tmp_path / "out.xml").read_text()):
        assert "is scaled by 1.01" in text and "more calls of all_reduce" in text
    assert JUnitXml.fromfile(str(tmp_path / "out.xml")).failures == 1


def test_a_crash_that_only_a_timing_launch_meets_is_blamed_on_its_side(target, faulty, monkeypatch):
    monkeypatch.setattr(interleaving, "_USUAL_TURNS", 30)  # more steps than the meters take, on a machine of any speed
    changed = faulty(("raises", "planted", None, 20))
    worse, better, both = (
        compare(select(None, [CHEAP]), *targets)
        for targets in ((target, changed), (changed, target), (changed, changed))
    )
    [finding] = worse.findings
    assert (finding.kind, worse.exit_code) == ("crash", 1)
    assert re.fullmatch(r"while being timed: crash: rank \d raised RuntimeError: planted \(at .*\)", finding.reason)
    for comparison in (better, both):
        assert (comparison.exit_code, len(comparison.inconclusive)) == (0, 1)


def test_a_crash_in_one_timing_launch_is_not_undone_by_the_next(target, faulty, tmp_path):
    [scenario] = select(None, [CHEAP])
    sound = contrast(scenario, target, target)
    [change] = with_time(sound, scenario, target, faulty(("raises_once", str(tmp_path / "marker")))).changes
    assert (change.kind, change.direction, "planted" in change.reason) == ("crash", "worse", True)


@pytest.mark.slow
def test_bisect_finds_a_commit_among_30_and_steps_over_one_that_cannot_run(fork, tmp_path):
    done = dsparity(
        "bisect", "c0", "c29", "--repo", fork, "-k", CHEAP, "--json", "out.json", cwd=tmp_path, DSPARITY_CACHE=tmp_path
    )

    culprit, document = git(fork, "rev-parse", "c19"), json.loads((tmp_path / "out.json").read_text())
    assert (done.returncode, document["first_bad"]) == (1, culprit), done.stderr
    assert (
        f"First bad:\n  {culprit[:8]}  Change [bold]19\n  https://git.example/team/fork/commit/{culprit}\n"
        in done.stdout
    )
    assert [step["subject"] for step in document["steps"] if step["answer"] == "untestable"] == ["Change [bold]14"]
    assert {other["kind"] for other in document["others"]} >= {"traffic"}


@pytest.mark.slow
@pytest.mark.parametrize("ends", [("c29", "c31"), ("c31", "c29")])
def test_bisect_finds_the_commit_that_fixed_it(search, fork, ends):
    found = search(*ends, "parity")
    assert (found.mended_by, found.first_bad, found.exit_code) == (git(fork, "rev-parse", "c30"), None, 0)


@pytest.mark.slow
@pytest.mark.parametrize("what", [["ds.json", "--kind", "parity"], ["--script", "train.py", "--", "ds.json"]])
def test_bisect_takes_a_config_or_a_script(fork, tmp_path, what):
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": {"stage": 1, "reduce_bucket_size": 1000}}
    (tmp_path / "ds.json").write_text(json.dumps(config | {"gradient_clipping": 0}))
    (tmp_path / "train.py").write_text(SCRIPT)
    ends = ["c18", "c20", "--repo", fork, "--json", "out.json"]
    done = dsparity("bisect", *ends, *what, cwd=tmp_path, DSPARITY_CACHE=tmp_path / "cache")
    assert done.returncode == 1, done.stderr
    assert json.loads((tmp_path / "out.json").read_text())["first_bad"] == git(fork, "rev-parse", "c19")


@pytest.mark.slow
def test_bisect_emulates_what_no_commit_runs_on_the_cpu(launcher, tmp_path):
    copy = planting.Copy(tmp_path / "fork")
    line = "        self.global_steps += 1\n"
    copy.replace("runtime/engine.py", line, f"{line}        assert self.device.type != 'cpu', 'needs a GPU'\n")
    git(copy.root, "init")
    for number, faults in enumerate(((), (), (WRONG,), (WRONG,))):
        copy.turn_on(*faults)
        git(copy.root, "add", "--", ".", ":!*.pyc")
        git(copy.root, "commit", "--allow-empty", "-m", f"Change {number}")
    anywhere = launcher.replace(settings=launcher.settings.replace(device=None))
    found = bisect(lineage.between("HEAD~3", "HEAD", str(copy.root)), select(None, [CHEAP]), anywhere, "parity")
    assert found.first_bad == git(copy.root, "rev-parse", "HEAD^")


def test_bisect_follows_a_cost(search, fork):
    assert search("c2", "c4", "traffic").first_bad == git(fork, "rev-parse", "c3")


@pytest.mark.slow
def test_bisect_names_every_candidate_when_one_cannot_be_tested(search, capsys):
    found = search("c31", "c33")
    view.show(found)
    assert (found.outcome, found.first_bad, found.change.kind, found.exit_code) == ("ambiguous", None, "time", 1)
    assert [commit.subject for commit in found.commits] == ["Change [bold]32", "Change [bold]33"]
    assert "one of these 2" in capsys.readouterr().out


@pytest.mark.slow
def test_bisect_says_when_there_is_nothing_to_find(search, capsys):
    found = search("c19", "c29", "parity")
    view.show(found)
    assert (found.first_bad, found.steps, found.exit_code) == (None, (), 0)
    assert f"no change to find between the two ends.\nbroken at both ends: {CHEAP}" in capsys.readouterr().out


def test_a_checkout_ends_the_line_with_its_edits(fork, edited):
    assert len(lineage.between("c31", str(fork), None).points) == 3
    with pytest.raises(UsageError, match="the same commit"):
        lineage.between("c33", str(fork), None)
    edited(WRONG)
    for ends, backwards in ((("c33", str(fork)), False), ((str(fork), "c33"), True)):
        line = lineage.between(*ends, None)
        assert (line.backwards, line.commit(1).subject, line.tree(1).root) == (backwards, "uncommitted edits", fork)


def test_a_release_is_named_and_linked_as_one():
    line = lineage.between("0.17.4", "0.18.2", None)
    assert line.commit(2).model_dump() == {
        "name": "0.17.6",
        "subject": "DeepSpeed 0.17.6",
        "link": "https://github.com/deepspeedai/DeepSpeed/releases/tag/v0.17.6",
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["compare", "0.20.3", ""], "HEAD is empty"),
        (["compare", "0.20.2", "0.20.3", "--junit", "."], "it is a directory"),
        (["compare", "0.20.2", "0.20.3", "--json", "a", "--junit", "a"], "named by two options"),
        (["compare", "0.20.2", "0.20.3", "--acknowledged", "absent"], "cannot read absent"),
        (["bisect", "0.20.2", "0.20.3"], "-k"),
        (["bisect", "0.20.2..0.20.3", "0.20.3", "-k", CHEAP], "give one release"),
        (["bisect", "0.20.3", "0.20.3", "-k", CHEAP], "the same commit"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(tmp_path, arguments, words):
    done = dsparity(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(r"dsparity: .*\n", done.stderr)
    assert words in done.stderr
