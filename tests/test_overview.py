"""The overview of a made-up history, which has what real releases seldom do: two series, markup, gaps and damage."""

import random
import re
import shutil

import pytest
from playwright.sync_api import expect

import browsing
from commands import dsparity
from dsparity.defects.defect import DATABASE, SCRIPT
from dsparity.schemas.evidence import Evidence, Stop
from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Metrics
from dsparity.storage.results import RecordFolder
from trials import synthetic

MARKUP = '</script><img src="nowhere.png"> <b>&amp; "é"</b>'
DEFECT, SHOWS_IT = "muon-clips-its-update", "training/stage1-read-gradients-muon"
COMMITS, SCENARIOS = 55, 16
FOUR_RANKS = synthetic.SERIES.replace(facts=synthetic.SERIES.facts | {"ranks": "4"})


def record(number, **traits):
    return synthetic.record(number, random.Random(number), **traits)


def with_the_defect(made):
    fault = Fault(kind="numbers", message="in one way", symptom="wrong", quantity="gradient norm")
    provenance = made.provenance.replace(deepspeed=made.provenance.deepspeed.replace(version="0.20.4"))
    workload, config = made.workload | {"loop_options": ["read-gradients"]}, made.config | {"optimizer.type": "Muon"}
    config |= {"gradient_clipping": 0}
    return made.replace(id=SHOWS_IT, faults=(fault,), provenance=provenance, workload=workload, config=config)


def without_verdict(number, **more):
    return record(number).replace(metrics=Metrics(), margins={}, **more)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    out = tmp_path_factory.mktemp("overview") / "out é"
    repository, hashes = synthetic.repository(out / "repo", [*(["Plain"] * (COMMITS - 1)), MARKUP])
    *older, newest = synthetic.history(SCENARIOS, COMMITS)
    older[-1][4] = record(4, wrong=True)
    crash = {"faults": (Fault(kind="crash", message=MARKUP),), "detail": MARKUP, "evidence": Evidence(notes=(MARKUP,))}
    newest[12:] = [
        without_verdict(12, **crash, description=MARKUP, config={MARKUP: MARKUP}, reproduce={"native": MARKUP}),
        with_the_defect(record(13)),
        without_verdict(14, evidence=Evidence(stop=Stop(cause="machine", reason=MARKUP))),
        without_verdict(15, evidence=Evidence(stop=Stop(cause="error", reason=MARKUP))),
    ]
    newest[0] = older[-1][0].replace(carried_from=record(0).provenance.deepspeed.replace(commit=hashes[-2]))
    for records in older:
        records[13] = records[13].replace(id=SHOWS_IT)
    for commit, records in zip(hashes, [*older, newest], strict=True):
        synthetic.store(out / "results", commit, records)
    RecordFolder.of(out / "results", synthetic.SERIES, hashes[-1]).path(record(4).id).write_text('{"schema": 1, "id')
    for commit in hashes[:2]:
        four = record(0, buckets=99, wrong=True)
        synthetic.store(out / "results", commit, [four.replace(started=four.started.replace(year=2020))], FOUR_RANKS)
    done = dsparity("publish", "--out", out, "--repo", repository.name)
    assert done.returncode == 0, done.stderr
    return out, hashes


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, history):
    with browsing.under_a_sub_path(history[0]) as site, browsing.watched_page(browser, site) as page:
        page.goto("")
        yield page


def names(page):
    return page.locator(".grid tbody th")


def test_the_state_counts_every_scenario_and_forgets_no_failure(page):
    expect(page.locator("h1")).to_contain_text("1 scenario fails")
    tallies = [re.sub(r"\W+", " ", text) for text in page.locator(".tallies li").all_inner_texts()]
    assert tallies[:5] == ["1 fail", "1 error", "1 Kknown", f"{SCENARIOS - 5} pass", "1 skip"]
    assert tallies[5:] == ["1 not measured"]
    expect(page.locator(".causes li").first).to_contain_text(f"{record(4).id} Failed when last measured")
    expect(page.locator("#state .warning")).to_contain_text(re.compile(r"1 damaged record.*zero\.stage0-bf16-mlp2"))


def test_each_status_has_a_sign_and_a_name_of_its_own(page):
    page.wait_for_selector(".grid")
    pairs = page.eval_on_selector_all(".grid td[aria-label]", "all => all.map(one => [one.ariaLabel, one.textContent])")
    signs = dict(pairs)
    assert signs.pop("pass, reused") == signs["pass"]
    assert signs.keys() == {"pass", "fail", "known", "skip", "error", "not measured"}
    assert len(set(signs.values())) == len(signs)


def test_the_filters_narrow_the_grid_and_the_changes_and_outlast_a_reload(page):
    page.select_option("#family", "zero")
    expect(names(page)).to_have_count(12)
    page.select_option("#stage", "0")
    expect(names(page)).to_have_count(3)
    page.select_option("#precision", "bf16")
    page.reload()
    expect(names(page)).to_have_text(["zero/stage0-bf16-mlp2"])
    assert set(page.locator("#changes a[href^='#scenario']").all_inner_texts()) == {"zero/stage0-bf16-mlp2"}
    page.fill("#find", "nothing like it")
    expect(page.locator("#changes")).to_contain_text("No scenario fits")


def test_the_keyboard_reaches_every_commit_and_opens_it(page, history):
    _, hashes = history
    page.focus("#newer")
    page.keyboard.press("Tab")
    expect(page.locator(".readout")).to_contain_text(f"{record(12).id} at {hashes[-1][:8]}")
    assert page.locator(".grid thead a").count() < COMMITS
    for key in ("Home", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_contain_text(f"{record(15).id} at {hashes[1][:8]}")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_contain_text(f"pass at {hashes[1][:8]}")
    page.focus("#chart-step-time")
    for index in (2, 3):
        page.keyboard.press("ArrowRight")
        expect(page.locator(".verdict")).to_contain_text(hashes[index][:8])


def test_subjects_and_errors_stay_text(page):
    for place in ("#state .lead", ".causes", "#changes .span", "#changes li:has-text('Crashes') > :last-child"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    page.locator(".causes").get_by_text(record(12).id).click()
    for place in ("#state .lead", ".verdict", ".command code", ".faults", "details pre"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0


def test_series_are_never_mixed(page, history):
    expect(page.locator("#timeline option")).to_have_text([re.compile("ranks 2"), re.compile("ranks 4")])
    page.select_option("#timeline", index=1)
    expect(page.locator(".grid td[aria-label]")).to_have_text(["✕", "✕"])
    expect(page.locator("#changes")).to_contain_text("No change was found")
    names(page).locator("a").click()
    page.locator("#graphs").get_by_text("traffic_calls").click()
    drawn = "window.$?.('#main-graph').data('plot')?.getData().map(one => one.data.map(point => point[1]))"
    assert page.wait_for_function(f"{drawn}?.[0]?.length && {drawn}").json_value() == [[100, 100]]


def test_stage_against_stage_gives_each_cost_and_saving(page, history):
    page.goto(f"#stages?commit={history[1][0]}&family=zero&precision=fp32")
    expect(page.locator("#stages h2")).to_have_text(["zero/stage*-fp32-mlp2"])
    headings = page.locator("#stages thead th").all_inner_texts()
    last = dict(zip(headings, page.locator("#stages tbody tr:last-child > *").all_inner_texts(), strict=True))
    assert last["stage"] == "stage 3"
    assert "+75%" in last["traffic"]
    assert "\N{MINUS SIGN}50%" in last["model state"]


def test_a_link_to_what_is_not_there_says_so(page):
    page.goto("#overview?commit=ffffffff&series=gone")
    expect(page.get_by_role("alert")).to_have_text([re.compile("series .* not here"), re.compile("no results for f+")])
    page.goto("#scenario?id=zero/gone")
    expect(page.locator("h1")).to_have_text("No such scenario")
    page.goto("#scenario")
    expect(page.locator("main")).to_contain_text("This link names none")


def test_scrolling_and_the_keyboard_reach_the_last_of_many_scenarios(browser, history, tmp_path):
    source, hashes = history
    records = [record(number) for number in range(130)]
    synthetic.store(tmp_path / "results", hashes[0], records)
    assert dsparity("publish", "--out", tmp_path, "--repo", source / "repo").returncode == 0
    with browsing.under_a_sub_path(tmp_path) as site, browsing.watched_page(browser, site) as page:
        page.goto("")
        page.wait_for_function(
            "() => { document.querySelector('.window')?.scrollBy(0, 9999);"
            " return document.querySelectorAll('.grid tbody tr').length === 130 }"
        )
        page.reload()
        page.focus(".grid [tabindex='0']")
        for _ in range(13):
            page.keyboard.press("PageDown")
        expect(page.locator(".readout")).to_contain_text(max(one.id for one in records))


def test_a_page_left_open_over_a_publishing_pins_no_record_on_the_wrong_commit(browser, history, tmp_path):
    source, hashes = history

    def publish(commit, **traits):
        synthetic.store(tmp_path / "results", commit, [record(0, **traits)])
        assert dsparity("publish", "--out", tmp_path, "--repo", source / "repo").returncode == 0

    publish(hashes[1])
    with browsing.under_a_sub_path(tmp_path) as site, browsing.watched_page(browser, site) as page:
        page.goto("")
        page.wait_for_selector(".grid")
        publish(hashes[0], wrong=True)
        names(page).locator("a").click()
        expect(page.locator("h1")).to_have_text("There are newer results")
        page.reload()
        expect(page.locator(".verdict")).to_contain_text(f"pass at {hashes[1][:8]}")


def test_a_failed_publishing_leaves_the_last_site_and_a_damaged_file_is_named(history, tmp_path):
    source, hashes = history
    results, page = tmp_path / "results", tmp_path / "html" / "index.html"
    for commit in hashes[:2]:
        synthetic.store(results, commit, [record(0)])
    (damaged,) = results.glob(f"*/{hashes[1][:8]}*.json")
    damaged.write_text("{")
    shutil.copytree(results, tmp_path / ".html.partial")  # as a killed run leaves it

    done = dsparity("publish", "--out", tmp_path, "--repo", source / "repo")
    assert done.returncode == 0, done.stderr
    assert f"{damaged} is damaged" in done.stderr
    written = page.stat().st_mtime_ns

    RecordFolder.of(results, synthetic.SERIES, hashes[0]).path(record(0).id).write_text('{"schema": 99}')
    done = dsparity("publish", "--out", tmp_path, "--repo", source / "repo")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "from a newer dsparity" in done.stderr
    assert page.stat().st_mtime_ns == written
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"html", "results"}


def test_a_known_cell_leads_to_its_defect_which_find_knows(page, history):
    page.fill("#find", "muon-cl?ps")
    expect(names(page)).to_have_text([SHOWS_IT])
    page.click(".grid td.known")
    expect(page.locator("h1")).to_have_text(DEFECT)
    expect(page.locator("#state")).to_contain_text(re.compile("To avoid it.*gradient_clipping"))
    expect(page.locator("#releases tbody tr").first).to_contain_text(f"{history[1][-1][:8]}seen")
    with page.expect_download() as download:
        page.get_by_role("link", name=f"{DEFECT}.py").click()
    assert download.value.path().read_text() == (DATABASE / DEFECT / SCRIPT).read_text()
    page.click("#to-defects")
    expect(page.locator("#defects tbody tr").first).to_contain_text(DEFECT)


def test_a_reused_result_says_so_and_has_no_time(page, history):
    page.click(".grid td.carried")
    expect(page.locator("#state .warning")).to_contain_text(
        f"Not measured here. It is reused from {history[1][-2][:8]}"
    )
    expect(page.locator("#chart-step-time + .legend")).to_contain_text("DeepSpeed \N{EN DASH}")


def test_a_listed_change_leads_to_a_chart_that_shows_it(page):
    for _ in range(2):  # from the overview, and then from the scenario's own list
        page.locator("#changes li", has_text="collectives").last.locator("a[href^='#scenario']").first.click()
        expect(page.locator("#chart-collectives")).to_be_focused()
        expect(page.locator("#chart-collectives")).to_be_in_viewport()
        assert len(set(re.findall(r",([\d.]+)", page.get_attribute("#chart-collectives .stroke", "d")))) > 1
        page.keyboard.press("End")
        expect(page.locator(".verdict")).to_contain_text(MARKUP)
    assert "gpu_bytes" not in page.inner_text("#graphs")


def test_back_returns_to_the_view_as_it_was_left(page):
    page.click("#older")
    columns = page.locator(".grid thead a").all_inner_texts()
    page.reload()
    expect(page.locator(".grid thead a")).to_have_text(columns)
    page.select_option("#family", "zero")
    page.locator("#changes summary").first.click()
    page.focus(".grid [tabindex='0']")
    page.keyboard.press("ArrowDown")
    place = "[document.activeElement.parentNode.rowIndex, document.activeElement.cellIndex, scrollY]"
    left = page.evaluate(f"scrollTo(0, 200), {place}")
    page.keyboard.press("Enter")
    page.focus("#chart-step-time")
    for _ in range(2):
        before = page.inner_text(".verdict")
        page.keyboard.press("ArrowLeft")
        expect(page.locator(".verdict")).not_to_have_text(before)

    page.go_back()
    expect(page.locator(".grid td:focus")).to_have_count(1)
    assert page.evaluate(place) == left and left[::2] == [2, 200]
    expect(page.locator("#changes details[open]")).to_have_count(1)
    page.go_back()
    expect(page.locator("#family")).to_have_value("")


def test_links_keep_the_filters_as_they_are_now(page, history):
    page.goto(f"#overview?commit={history[1][15]}&stage=1")
    page.select_option("#stage", "")
    page.select_option("#family", "zero")
    page.click("text=Go to the newest")
    expect(page.locator("#state")).to_contain_text("Newest measured")
    assert (page.input_value("#stage"), page.input_value("#family")) == ("", "zero")


@pytest.mark.parametrize(
    "address", ["#overview", "#choose", "#stages", f"#defect?name={DEFECT}", f"#scenario?id={record(1).id}"]
)
def test_narrowed_to_a_phone_nothing_is_cut_off_or_shrunk(page, address):
    page.goto(address)
    page.wait_for_selector("h1")
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function(
        """() => document.documentElement.scrollWidth <= 390
        && [...document.querySelectorAll('.window, .grid th, .scroll:has(.stages)')]
            .every(one => one.scrollWidth <= one.clientWidth)
        && [...document.querySelectorAll('.chart > svg')].every(it => it.clientWidth >= it.viewBox.baseVal.width - 2)"""
    )
    expect(page.get_by_role("alert")).to_have_count(0)
