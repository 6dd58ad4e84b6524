"""Every kind of change is explained, and leads to a chart that shows it. The history is made up."""

import random
import re

import pytest
from playwright.sync_api import expect

import browsing
from commands import dsparity
from dsparity.schemas.evidence import Evidence, Stop
from dsparity.schemas.fault import Access, Fault
from dsparity.schemas.measurement import Metrics
from dsparity.schemas.provenance import Placement
from trials import synthetic

COMMITS, CHANGED = 41, 30
CREEPS, REDEFINED, SLOWER, CLOCK_ONLY, CRASHES, WRONG, CHATTY, SOUND, RACES, LISTED, UNJUDGED, SKIPS, ERRS = range(13)
READ = Access(
    writes=False, operator="aten::add_", file="runtime/zero/stage_1_and_2.py", line=12, function="average_tensor",
    stream="the reduction stream", stream_number=1,
)  # fmt: skip
WRITE = READ.replace(writes=True, line=7, function="copy_grads", stream="the default stream", stream_number=0)
RACE = Fault(
    kind="race",
    step=2,
    accesses=(WRITE, READ),
    message=f"step 2: race: {READ} may come before {WRITE}: the reduction stream does not wait for the default stream",
)


def plain(number, **traits):
    return synthetic.record(number, random.Random(number), **traits)


def having(made, **figures):
    return made.replace(metrics=made.metrics.replace(**figures))


def at(day):
    late, last = day >= CHANGED, day == COMMITS - 1
    made = [plain(number) for number in range(13)]
    made[CREEPS] = having(made[CREEPS], tensor_bytes=round(1e6 * 1.03**day))
    seconds = (0.03 if late else 0.02) * random.Random(day).gauss(1, 0.03)
    made[CLOCK_ONLY] = having(made[CLOCK_ONLY], step_seconds=seconds, step_samples=((seconds,) * 5,) * 3)
    made[CHATTY] = having(made[CHATTY], traffic_bytes=10_245 if late else 10_000)
    emulated = made[RACES].provenance.replace(placement=Placement(device="emulated", backend="emulated", ranks=2))
    made[RACES] = made[RACES].replace(provenance=emulated, faults=(RACE,) if late else ())
    version = made[LISTED].provenance.deepspeed.replace(version="0.20.4" if last else "0")
    made[LISTED] = made[LISTED].replace(
        id="training/stage1-read-gradients-muon",
        faults=(Fault(kind="numbers", message="is wrong", symptom="wrong", quantity="gradient norm"),),
        provenance=made[LISTED].provenance.replace(deepspeed=version),
        workload=made[LISTED].workload | {"loop_options": ["read-gradients"]},
        config=made[LISTED].config | {"optimizer.type": "Muon", "gradient_clipping": 0},
    )
    made[UNJUDGED] = made[UNJUDGED].replace(evidence=Evidence(doubt="the bound is too wide"))
    for number, cause in ((SKIPS, "machine"), (ERRS, "error")):
        made[number] = made[number].replace(metrics=Metrics(), evidence=Evidence(stop=Stop(cause=cause, reason=cause)))
    if late:
        bigger = having(made[REDEFINED], state_bytes=2 * made[REDEFINED].metrics.state_bytes)
        made[REDEFINED] = bigger.replace(workload=bigger.workload | {"steps": 9})
        made[SLOWER] = plain(SLOWER, slower=2)
        made[CRASHES] = made[CRASHES].replace(faults=(Fault(kind="crash", message="crash"),), metrics=Metrics())
        made[WRONG] = plain(WRONG, wrong=True)
    return made


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    out = tmp_path_factory.mktemp("changes")
    repository, hashes = synthetic.repository(out / "repo", ["Made up"] * COMMITS)
    for day, commit in enumerate(hashes):
        synthetic.store(out / "results", commit, at(day))
    done = dsparity("publish", "--out", out, "--repo", repository.name)
    assert done.returncode == 0, done.stderr
    with browsing.chromium() as browser, browsing.under_a_sub_path(out) as address:
        yield browser, address, hashes


@pytest.fixture
def page(site):
    with browsing.watched_page(*site[:2]) as page:
        page.goto("")
        yield page


def entry(page, words):
    return page.locator("#changes li", has_text=words).first


def follow(page, words):
    entry(page, words).locator("a[href^='#scenario']").first.click()


def test_a_creep_is_listed_with_its_range_and_a_small_rise_with_its_size(page):
    expect(entry(page, "Creeps up")).to_contain_text(re.compile(r"over 40 commits.*3\.26 times"))
    expect(entry(page, "More traffic")).to_contain_text("+2.45%")


def test_a_failure_that_became_known_is_a_change(page):
    expect(page.locator("#state .lead")).to_contain_text("1 still broken, in another way")
    expect(entry(page, "Now a known defect")).to_contain_text("fail → known")


def test_a_redefined_scenario_is_marked_and_its_line_is_broken(page):
    page.goto(f"#scenario?id={plain(REDEFINED).id}")
    expect(page.locator("#chart-memory .break")).to_have_text(["redefined from here"])
    assert page.get_attribute("#chart-memory [data-line='model state'] .stroke", "d").count("M") == 2
    expect(page.locator("#changes")).to_contain_text("No change was found in this scenario")


def test_stages_keep_one_that_crashed_and_are_held_against_one_that_is_right(page):
    page.goto("#stages?precision=bf16&family=zero")
    rows = page.locator("#stages tbody tr")
    expect(rows).to_contain_text(["did not run to its end", "fail", "the baseline", "pass"])
    assert ["(" in text for text in rows.all_inner_texts()] == [False, True, False, True]


def test_slower_leads_to_the_chart_of_time_every_time(page):
    follow(page, "Slower")
    for _ in range(2):
        expect(page.locator("#chart-step-time")).to_be_focused()
        expect(page.locator("#chart-step-time")).to_be_in_viewport()
        follow(page, "Slower")
    expect(page.locator("#chart-step-time")).to_be_focused()


def test_an_unconfirmed_slowdown_quotes_points_of_its_chart(page):
    page.click(".unconfirmed > summary")
    quoted = re.findall(r"[\d.]+ ms", page.inner_text(".unconfirmed .size"))
    page.click(".unconfirmed a[href^='#scenario']")
    for figure in reversed(quoted):
        expect(page.locator("#chart-step-time + .legend")).to_contain_text(f"DeepSpeed {figure}")
        page.keyboard.press("ArrowLeft")
    assert len(quoted) == 2


def test_stepping_onto_a_failure_leaves_the_chart_where_it_was(page, site):
    page.goto(f"#scenario?id={plain(WRONG).id}&commit={site[2][CHANGED - 1]}&chart=step_seconds")
    expect(page.locator("#chart-step-time")).to_be_focused()
    before = page.locator("#chart-step-time").bounding_box()["y"]
    page.keyboard.press("ArrowRight")
    expect(page.locator(".faults:visible")).to_have_count(1)
    assert page.locator("#chart-step-time").bounding_box()["y"] == pytest.approx(before, abs=2)


def test_a_reload_keeps_the_place(page):
    page.click(".unconfirmed > summary")
    top = page.evaluate("scrollY")
    page.reload()
    expect(page.locator(".unconfirmed")).to_have_attribute("open", "")
    assert page.evaluate("scrollY") == top > 0


def test_a_race_names_both_accesses_and_says_that_it_was_emulated(page):
    expect(entry(page, "New race")).to_contain_text("emulated GPU")
    expect(page.locator(".grid tbody th", has_text=plain(RACES).id)).to_contain_text("emulated GPU")
    follow(page, "New race")
    expect(page.locator("h1")).to_contain_text("emulated GPU")
    expect(page.locator(".card", has_text="A race in step 2").locator("b")).to_contain_text("does not wait for")
    expect(page.locator(".races tbody tr")).to_contain_text(["stage_1_and_2.py:7", "stage_1_and_2.py:12"])


def test_the_list_of_asv_has_only_what_was_measured(page):
    page.goto("asv.html#/summarylist")
    expect(page.locator("#summarylist-body")).to_contain_text("track_tensor_bytes")
    expect(page.locator("#summarylist-body")).not_to_contain_text("track_gpu_bytes")


def test_on_a_phone_the_answer_is_on_the_first_screen(page):
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto("#choose")
    expect(page.locator(".answer")).to_be_in_viewport(ratio=1)
