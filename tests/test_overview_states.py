"""States that the releases' site lacks: a second branch, GPU figures, a hunt, and a fork that breaks and is mended."""

import os
import random
import re
import sysconfig

import pytest
from playwright.sync_api import expect

import browsing
from commands import dsparity, git, run
from dsparity.catalogue.draws import Draw
from dsparity.hunt.notebook import Finding, Notebook
from dsparity.schemas.evidence import RULE, Evidence
from dsparity.schemas.fault import Fault
from dsparity.schemas.provenance import Placement
from trials import planting, synthetic

MARKUP = '<img src="nowhere.png"> & </pre>'
CHEAP = "zero/stage1-fp32-mlp-torch-adam"


def on_a_gpu(number, gpu_bytes=2**30, **traits):
    made = synthetic.record(number, random.Random(number), **traits)
    placement = Placement(device="cuda", backend="nccl", ranks=2, shared_gpu=True)
    return made.replace(
        metrics=made.metrics.replace(gpu_bytes=gpu_bytes, device_seconds=0.002),
        provenance=made.provenance.replace(placement=placement),
    )


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    out = tmp_path_factory.mktemp("states")
    repository, (first, second) = synthetic.repository(out / "repo", ["First", "Second"])
    aside = git(repository.path, "commit-tree", f"{first}^{{tree}}", "-p", first, "-m", "On the side")
    git(repository.path, "branch", "side", aside)
    unjudged = on_a_gpu(1).replace(evidence=Evidence(doubt="the reference is too noisy"))
    unjudged = unjudged.replace(started=unjudged.started.replace(year=2025))  # so that this branch opens first
    synthetic.store(out / "results", first, [on_a_gpu(0), on_a_gpu(1).replace(evidence=Evidence(rule=RULE - 1))])
    synthetic.store(out / "results", second, [on_a_gpu(0, 2**31), unjudged])
    broken = on_a_gpu(0, wrong=True)
    synthetic.store(out / "results", aside, [broken])

    draw, folder = Draw(traits=("stage2", "fp32", "tied")), out / "hunt" / "0.20.3-seed0"
    found = Finding(
        sort="new", cause="", draw=draw, fault=Fault(kind="crash", message=MARKUP), provenance=broken.provenance
    )
    standing = found.replace(sort="standing", defect="clipping-refuses-scalars")
    (folder / draw.name).mkdir(parents=True)
    (folder / draw.name / "repro.py").write_text(f"print({MARKUP!r})\n")
    Notebook(drawn=120, seconds=600, findings=[found.replace(confirmed=True), standing]).save(folder)

    done = dsparity("publish", "--out", out, "--repo", repository.name)
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture
def page(browser, made_up):
    with browsing.under_a_sub_path(made_up) as site, browsing.watched_page(browser, site) as page:
        page.goto("")
        yield page


def test_each_branch_shows_its_own_commits_and_changes(page):
    page.select_option("#timeline", label=page.locator("#timeline option", has_text="side").inner_text())
    expect(page.locator("#state .lead")).to_contain_text("On the side")
    expect(page.locator("#changes")).to_contain_text("Broke")
    page.select_option("#timeline", label=page.locator("#timeline option", has_text="master").inner_text())
    expect(page.locator("#state .lead")).to_contain_text("Second")
    expect(page.locator(".grid td.fail")).to_have_count(0)


def test_an_unjudged_result_is_not_shown_as_a_pass(page):
    expect(page.locator(".grid td.unjudged")).to_have_text(["?"])
    page.click(".grid td.unjudged")
    expect(page.locator(".verdict")).to_contain_text(re.compile("unjudged at .*too noisy"))


def test_a_chart_marks_where_a_scenario_became_stricter(page):
    page.click(".grid td.unjudged")
    expect(page.locator("#chart-memory .break")).to_have_text(["judged more strictly from here"])


def test_a_rise_in_gpu_memory_is_listed_and_drawn(page):
    page.locator("#changes li", has_text="peak on the GPU").last.locator("a[href^='#scenario']").first.click()
    expect(page.locator("#chart-memory")).to_be_focused()
    expect(page.locator(".break")).to_have_count(0)
    stroke = page.get_attribute("[data-line='peak on the GPU'] .stroke", "d")
    before, after = (float(y) for y in re.findall(r",([\d.]+)", stroke))
    assert after < before  # y runs downwards
    expect(page.locator("#chart-step-time + .legend")).to_contain_text(re.compile(r"time on the GPU 2(\.0+)? ms"))
    expect(page.locator("main")).to_contain_text("2 ranks on cuda with nccl, sharing a GPU")


def test_a_hunt_lists_what_is_new_with_its_script_and_links_what_it_met_again(page):
    page.click("#to-defects")
    hunt = page.locator(".card", has_text="Hunt 0.20.3-seed0")
    expect(hunt).to_contain_text("120 random trainings in 10 min")
    expect(hunt.locator(".reason")).to_have_text(MARKUP)
    hunt.get_by_text("Its script").click()
    expect(hunt.locator("pre")).to_have_text(f"print({MARKUP!r})")
    hunt.get_by_role("link", name="clipping-refuses-scalars").click()
    expect(page.locator("h1")).to_have_text("clipping-refuses-scalars")


def test_a_fork_s_break_and_mend_are_listed_and_the_copied_command_repeats_the_break(browser, tmp_path):
    fork = planting.Copy(tmp_path / "a fork")
    (fork.root / ".gitignore").write_text("__pycache__\n")
    git(fork.root, "init")
    for subject, faults in (("Sound", ()), ("Broken", [("all_scaled", 0.01)]), ("Mended", ())):
        fork.turn_on(*faults)
        git(fork.root, "add", "--all")
        git(fork.root, "commit", "-m", subject)
    done = dsparity("track", "HEAD~2..HEAD", "--repo", fork.root, "-k", CHEAP, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr

    with browsing.under_a_sub_path(tmp_path / "out") as site, browsing.watched_page(browser, site) as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto("")
        expect(page.locator(".grid td[aria-label]")).to_have_text(["✓", "✕", "✓"])
        expect(page.locator("#changes")).to_contain_text(re.compile("Fixed.*fail → pass.*Broke.*pass → fail", re.S))
        page.click(".grid td.fail")
        page.get_by_label("Copy the native command").click()
        expect(page.get_by_label("Copy the native command")).to_have_text("Copied")
        command = page.evaluate("navigator.clipboard.readText()")

    assert git(fork.root, "rev-parse", "HEAD^") in command
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    repeated = run(["sh", "-c", command], cwd=tmp_path, PATH=path)
    assert repeated.returncode == 1, repeated.stderr
    assert "is scaled by 1.01" in repeated.stdout
