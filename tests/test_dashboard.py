"""The dashboard of real releases, in a browser that can reach nothing else."""

import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

from commands import DSPARITY, dsparity, run

SCENARIO = "zero/stage2-fp32-mlp-torch-adam"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("dashboard")
    done = dsparity("track", "0.19.9..0.20.3", "-k", SCENARIO, "--out", out)
    assert done.returncode == 0, done.stderr
    assert re.match(r"0.19.9: 1 pass\n0.20.2: 1 pass\n0.20.3: 1 pass\n", done.stdout)
    return out


@pytest.fixture(scope="module")
def site(out):
    with subprocess.Popen(
        [*DSPARITY, "serve", "--out", out, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
        finally:
            server.terminate()


@pytest.fixture
def page(site):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs Chromium: apt install chromium")
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.route(
            lambda url: not url.startswith(site), lambda route: (problems.append(route.request.url), route.abort())
        )
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        yield page
    assert problems == []


@pytest.mark.parametrize("measure", ["max_diff", "step_seconds", "traffic_bytes", "host_bytes"])
def test_each_measure_has_a_point_for_each_release(site, page, measure):
    page.goto(f"{site}#zero.Zero.track_{measure}")
    plotted = "$('#main-graph').data('plot')?.getData()[0]?.data"
    points = page.wait_for_function(f"{plotted}?.length && {plotted}").json_value()
    assert len(points) == 3
    assert all(value > 0 for _, value in points)


def test_the_front_page_and_the_regressions_page_draw(site, page):
    page.goto(site)
    page.wait_for_selector("#summarygrid-display canvas")
    page.click("text=Regressions")
    page.wait_for_selector("#regressions-body table", state="attached")
    assert page.is_visible("#regressions-display")


def test_publish_writes_the_dashboard_again_within_a_memory_cap(out, tmp_path):
    shutil.copytree(out / "results", tmp_path / "results")
    done = run(["prlimit", f"--data={2 * 2**30}", *DSPARITY, "publish", "--out", tmp_path])
    assert done.returncode == 0, done.stderr
    assert "zero.Zero.track_score" in json.loads((tmp_path / "html" / "index.json").read_text())["benchmarks"]
