"""The dashboard of real releases, in a browser that can reach nothing else."""

import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

import browsing
from commands import DSPARITY, dsparity, run

SCENARIO = "training/stage2-accumulation"
PLOTTED = "window.$?.('#main-graph').data('plot')?.getData()[0]?.data"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("dashboard")
    done = dsparity("track", "0.17.5..0.18.0", "-k", SCENARIO, "--out", out)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"(?m)^0\.1\S+: .*", done.stdout) == ["0.17.5: 1 pass", "0.17.6: 1 fail", "0.18.0: 1 fail"]
    assert done.stdout.index("known defect stage2-loses-micro-batches") < done.stdout.index("0.18.0: ")
    return out


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, out):
    with browsing.under_a_sub_path(out) as site, browsing.watched_page(browser, site) as page:
        yield page


def plotted(page):
    return [value for _, value in page.wait_for_function(f"{PLOTTED}?.length && {PLOTTED}").json_value()]


def test_the_overview_says_what_broke_and_when(page):
    page.goto("")
    expect(page.locator("h1")).to_have_text("DeepSpeed 0.18.0: 1 scenario fails")
    expect(page.locator(".grid td[aria-label]")).to_have_text(["✓", "✕", "✕"])
    broke = page.locator("#changes li", has_text="Broke")
    expect(broke).to_contain_text(
        re.compile(rf"0\.17\.5 → 0\.17\.6.*{SCENARIO} pass → fail \(the error is [\d,]+ times")
    )
    compared = "https://github.com/deepspeedai/DeepSpeed/compare/v0.17.5...v0.17.6"
    expect(broke.locator(".span a")).to_have_attribute("href", compared)


def test_a_failure_s_page_draws_its_history_and_says_how_to_repeat_it(page, out):
    (record,) = (
        one
        for path in out.rglob("*.record")
        if "0.17.6" in (one := json.loads(path.read_text()))["reproduce"]["native"]
    )
    page.goto("")
    page.locator(".grid td.fail").first.click()

    expect(page.locator(".verdict")).to_have_text(f"✕fail at 0.17.6: {record['reason']}")
    expect(page.locator(".command code")).to_have_text(list(record["reproduce"].values()))
    worst = max(record["faults"], key=lambda fault: fault["excess"])
    expect(page.locator(".faults tbody th").first).to_have_text(f"gradient of {worst['tensor']}")
    assert not any("step " in how for how in page.locator(".faults td:last-child").all_text_contents())
    expect(page.locator("[data-line='max diff']")).to_be_in_viewport()
    assert json.loads(page.inner_text("#config")) == record["config"]

    def heights(line):
        path = page.get_attribute(f"[data-line='{line}'] .stroke", "d")
        return [-float(y) for y in re.findall(r",([\d.]+)", path)]

    above = [error > bound for error, bound in zip(heights("relative error"), heights("allowed"), strict=True)]
    assert above == [False, True, True]
    for line in ("max diff", "DeepSpeed", "all_reduce", "model state", "expected", "traffic", "calls"):
        assert len(heights(line)) == 3, line
    assert page.get_attribute("[data-line=DeepSpeed] .bars", "d").count("V") == 3


@pytest.mark.parametrize("measure", ["max_diff", "step_seconds", "traffic_bytes", "host_bytes"])
def test_a_scenario_links_to_asv_s_graphs_which_have_a_point_for_each_release(page, measure):
    page.goto(f"#scenario?id={SCENARIO}")
    page.locator("#graphs").get_by_text(measure, exact=True).click()
    assert [value > 0 for value in plotted(page)] == [True] * 3


def test_asv_s_own_pages_draw_and_lead_back(page):
    page.goto("")
    page.click("text=asv's graphs")
    page.wait_for_selector("#summarygrid-display canvas")
    page.click("#nav >> text=Regressions")
    regression = page.locator("#regressions-body tr", has_text="track_score").first
    expect(regression).to_be_visible()
    regression.locator("a[href*='commit=']").click()
    expect(page.locator("h1")).to_contain_text("DeepSpeed 0.17.6")
    page.go_back()
    page.click("#nav >> text=Overview")
    expect(page.locator("h1")).to_contain_text("DeepSpeed 0.18.0")


def test_back_leaves_asv_s_regressions_and_its_link_returns_to_the_view(page):
    page.goto("#overview?commit=0.17.6")
    page.select_option("#stage", "2")
    address = page.url
    for leave in (page.go_back, lambda: page.click("#nav >> text=Overview")):
        page.click("text=asv's regressions")
        page.wait_for_url(re.compile("sort="))
        leave()
        expect(page.locator("h1")).to_contain_text("DeepSpeed 0.17.6")
        assert page.url == address


def test_the_release_to_take_is_named_with_what_is_wrong_in_the_others(page):
    page.goto("#choose?precision=fp32&release=0.17.6")
    page.get_by_label("gradient accumulation").check()
    expect(page.locator(".answer")).to_contain_text("Use 0.17.5")
    expect(page.locator(".releases tbody tr").first).to_contain_text(
        re.compile(r"0\.18\.0.*fail.*stage2-loses-micro-batches.* ms.* kB")
    )
    page.get_by_label("gradient clipping").check()
    expect(page.locator(".releases tbody tr").last).to_contain_text("Not measured at stage 2: gradient clipping")
    page.go_back()
    expect(page.locator(".releases tbody tr").last).to_contain_text("no failure")


def test_a_link_in_asv_s_feed_reaches_its_graph(page, out):
    feed = (out / "html" / "regressions.xml").read_text()
    page.goto(re.search(r'<link href="(index.html#[\w.]+track_score[^"]+)"', feed)[1].replace("&amp;", "&"))
    assert [score > 1 for score in plotted(page)] == [False, True, True]


def test_serve_shows_the_overview(browser, out):
    command = [*DSPARITY, "serve", "--out", out, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            site = re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            with browsing.watched_page(browser, site) as page:
                page.goto("")
                expect(page.locator("h1")).to_contain_text("DeepSpeed 0.18.0")
        finally:
            server.terminate()


def test_publish_writes_the_dashboard_again_within_a_memory_cap(out, tmp_path):
    shutil.copytree(out / "results", tmp_path / "results")
    done = run(["prlimit", f"--data={2 * 2**30}", *DSPARITY, "publish", "--out", tmp_path])
    assert done.returncode == 0, done.stderr
    benchmarks = json.loads((tmp_path / "html" / "index.json").read_text())["benchmarks"]
    assert "training.Training.track_score" in benchmarks
