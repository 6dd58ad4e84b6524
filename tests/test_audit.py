"""`dsparity audit`, and the same answer on the dashboard."""

import json
import random
import sys

import pytest
from playwright.sync_api import expect

import browsing
from commands import CHECKOUT, dsparity, run
from dsparity.analysis import auditing
from dsparity.defects import defect
from dsparity.defects.audit import audit
from dsparity.defects.releases import COVERED, PINNED
from dsparity.schemas.fault import Fault
from dsparity.versions import specs
from trials import synthetic

CONFIGS = CHECKOUT / "tests" / "data" / "configs"
ACCUMULATING = {"zero_optimization": {"stage": 2}, "gradient_accumulation_steps": 2}
LOST, CPU_CRASH = "stage2-loses-micro-batches", "cpu-flat-zero-cannot-step"
RELEASES = ["0.18.1", "0.18.2", "0.18.3", "0.18.7", "0.19.0"]


def certain(config, release):
    return [one.name for one in audit(config, release).certain]


def audited(folder, config, *words):
    (folder / "ds é.json").write_text(json.dumps(config))
    return dsparity("audit", "ds é.json", *words, cwd=folder)


def test_it_names_the_defect_its_workaround_and_the_release_to_take(tmp_path):
    done = audited(tmp_path, ACCUMULATING, "--deepspeed", "0.18.2", "--json", "audit.json")
    found = json.loads((tmp_path / "audit.json").read_text())
    assert (done.returncode, found["nearest"], found["newest"]) == (1, "0.18.3", COVERED[-1]), done.stderr
    first, *rest = found["defects"]
    wanted = {"name": LOST, "applies": "yes", "effect": "silent", "introduced": "0.17.6", "fixed": "0.18.3"}
    assert first.items() >= wanted.items() and all(one["applies"] == "if" and one["condition"] for one in rest)
    assert "Upgrade to 0.18.3, or use stage 1" in done.stdout
    assert "direct-backward-divides-twice" in done.stdout.partition("Moving to 0.18.3")[2]
    assert audited(tmp_path, ACCUMULATING, "--deepspeed", found["nearest"]).returncode == 0


def test_it_imports_no_torch():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import dsparity.cli.main as m; m.main()"
    loaded = run([sys.executable, "-c", code, "audit", CONFIGS / "trainer-auto.json"]).stdout.split()
    assert "dsparity.defects.audit" in loaded and {"torch", "deepspeed", "dsparity.runner.measure"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("release", "words"), [("99.0.0", "newer than"), ("0.13.0", "not one of"), ("x", "not one of")]
)
def test_a_release_that_the_records_do_not_cover_gets_the_check_to_run(tmp_path, release, words):
    done = audited(tmp_path, ACCUMULATING, "--deepspeed", release)
    assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True)
    assert f"dsparity check 'ds é.json' --deepspeed {release}" in done.stderr


@pytest.mark.parametrize(
    ("config", "words", "said"),
    [
        ({"zero_optimization": {"stage": 7}}, (), "must be 0, 1, 2 or 3"),
        ({"name": "my-package", "version": "1"}, (), "has no key of DeepSpeed's config"),
        ({"deepspeed": ACCUMULATING, "gradient_accumulation_steps": 2}, (), "has one under `deepspeed`"),
        ({"fp16": {"enabled": True}, "bf16": {"enabled": True}}, (), "both fp16 and bf16"),
        (ACCUMULATING, ("--json", "ds é.json"), "named"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(tmp_path, config, words, said):
    done = audited(tmp_path, config, *words)
    assert (done.returncode, done.stderr.count("\n"), said in done.stderr) == (2, 1, True), done.stderr


@pytest.mark.parametrize("offload", ["none", "cpu"])
@pytest.mark.parametrize("accumulation", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("weights", ["fp32", "bf16", "fp16"])
def test_every_dtype_of_accumulation_that_stage_1_fails_to_reduce_is_listed(weights, accumulation, offload):
    config = {name: {"enabled": name == weights} for name in ("bf16", "fp16")}
    config["data_types"] = {"grad_accum_dtype": accumulation}
    config["zero_optimization"] = {"stage": 1, "offload_optimizer": {"device": offload}}
    is_sound = weights == accumulation or (weights, accumulation, offload) == ("bf16", "fp32", "none")
    assert ("stage1-drops-the-reduced-gradient" in certain(config, "0.19.7")) != is_sound


@pytest.mark.parametrize(("offload", "has_it"), [("none", True), ("cpu", False)])
def test_an_option_that_offload_overrides_is_not_held_against_it(offload, has_it):
    zero = {"stage": 2, "contiguous_gradients": False, "offload_optimizer": {"device": offload}}
    assert ("scattered-gradients-are-not-reduced" in certain({"zero_optimization": zero}, "0.19.7")) == has_it


def test_a_defect_of_cpus_is_not_held_against_a_release():
    [crash] = (one for one in audit(ACCUMULATING, "0.18.8").defects if one.name == CPU_CRASH)
    assert (crash.applies, crash.condition, certain(ACCUMULATING, "0.18.8")) == ("if", "you train on CPUs", [])


def test_it_advises_no_release_that_lacks_a_feature():
    found = audit({"zero_optimization.stage": 2, "optimizer.type": "Muon", "gradient_clipping": 1}, PINNED)
    assert (found.nearest, found.newest, [one.name for one in found.certain]) == (None, None, ["muon-clips-its-update"])
    assert "does not have Muon" in audit({"optimizer.type": "Muon"}, "0.16.9").warnings[0]


def test_a_defect_of_every_release_leaves_the_least_affected_one():
    found = audit(ACCUMULATING | {"fp16": {"enabled": True}}, "0.18.2")
    [move] = found.moves
    assert (found.nearest, move.fixes, move.keeps) == (None, (LOST,), ("growing-loss-scale-halves-gradients",))


@pytest.mark.parametrize(
    ("config", "arguments", "has_it"),
    [
        ({"gradient_accumulation_steps": "auto"}, None, True),
        ({"gradient_accumulation_steps": "auto"}, {"gradient_accumulation_steps": 1}, False),
        ({}, {"gradient_accumulation_steps": 8}, True),
        ({"train_batch_size": 64, "train_micro_batch_size_per_gpu": 2}, None, True),
    ],
)
def test_what_the_launch_decides_is_filled_in_and_an_assumption_is_said(tmp_path, config, arguments, has_it):
    (tmp_path / "ds.json").write_text(json.dumps(config | {"zero_optimization": {"stage": 2}}))
    (tmp_path / "args.json").write_text(json.dumps(arguments))
    found = auditing.of_file(tmp_path / "ds.json", "0.18.2", arguments and tmp_path / "args.json")
    assert ([one.name for one in found.certain] == [LOST], bool(found.warnings)) == (has_it, not arguments)


def random_pairs(count):
    """Configs that meet one to three triggers."""
    chance, triggers = random.Random(0), [trigger for one in defect.listed() for trigger in one.triggers]
    for _ in range(count):
        config = {}
        for key, wanted in (
            pair for one in chance.sample(triggers, chance.randint(1, 3)) for pair in one.config.items()
        ):
            options = wanted if isinstance(wanted, tuple) else [wanted]
            config[key] = chance.choice([0, 1, 2, 4] if hasattr(wanted, "above") else options)
        yield config, chance.choice(COVERED)


def stored(release, fault=None):
    made = synthetic.record(2, random.Random(0))
    provenance = made.provenance.replace(deepspeed=made.provenance.deepspeed.replace(version=release))
    workload, faults = made.workload | {"accumulation": 2}, (fault,) if fault else ()
    return made.replace(provenance=provenance, workload=workload, config=ACCUMULATING, faults=faults)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Made-up records of real releases. The last has none for these settings."""
    out = tmp_path_factory.mktemp("audit")
    wrong = Fault(kind="numbers", message="a raw reason", symptom="wrong", quantity="gradient")
    crash = Fault(kind="crash", message="a raw reason", symptom="exception", error="is being modified inplace")
    records = [*map(stored, RELEASES, (wrong, wrong, None, crash)), synthetic.record(3, random.Random(0))]
    for release, record in zip(RELEASES, records, strict=True):
        synthetic.store(out / "results", specs.resolve_range(f"{release}..{release}", None)[1][0], [record])
    done = dsparity("publish", "--out", out, "--repo", "releases")
    assert done.returncode == 0, done.stderr
    with browsing.chromium() as browser, browsing.under_a_sub_path(out) as address:
        yield browser, address


@pytest.fixture
def page(site):
    with browsing.watched_page(*site) as page:
        yield page


@pytest.mark.slow
def test_the_dashboard_gives_the_same_answer(page):
    page.goto("#choose")
    pairs = list(random_pairs(300))
    answers = page.evaluate(
        """async (pairs) => {
          const { audit, flat } = await import("./overview/audit.js");
          const data = await (await fetch("overview/data/defects.json")).json();
          const told = (matches) => matches.map((one) => [one.name, one.condition]);
          return pairs.map(([config, release]) => audit(data, flat(data.tables, config), release)).map((one) =>
            [told(one.defects), one.nearest, one.newest, one.moves.map((m) => [m.release, m.fixes, told(m.brings)])]);
        }""",
        json.loads(json.dumps(pairs)),
    )

    def told(findings):
        return [[one.name, one.condition] for one in findings]

    for pair, answer in zip(pairs, answers, strict=True):
        own = audit(*pair)
        moves = [[move.release, list(move.fixes), told(move.brings)] for move in own.moves]
        assert answer == [told(own.defects), own.nearest, own.newest, moves], pair


@pytest.mark.slow
def test_each_release_has_its_defects_by_name_and_ticks_filter_no_other_page(page):
    page.goto("#choose")
    page.select_option("#precision", "fp32")
    page.select_option("#release", "0.18.2")
    page.get_by_label("gradient accumulation").check()
    expect(page.locator(".answer")).to_have_text(f"Use 0.18.3, or the newest, {COVERED[-1]}")
    for release, words in (
        ("0.18.2", "Upgrade to 0.18.3"),
        ("0.18.3", "direct-backward-divides-twice"),
        ("0.18.7", f"{CPU_CRASH}, if you train on CPUs"),
        ("0.19.0", "No scenario with only these settings"),
    ):
        expect(page.locator(".releases tbody tr").filter(has=page.locator("th", has_text=release))).to_contain_text(
            words
        )
    expect(page.locator(".releases")).not_to_contain_text("a raw reason")
    page.click("#to-overview")
    expect(page.locator("#precision")).to_have_value("")


@pytest.mark.slow
def test_a_pasted_config_is_audited_and_bad_text_is_refused(page):
    page.goto("#choose?release=0.18.2")
    page.fill("#config", json.dumps(ACCUMULATING | {"gradient_accumulation_steps": "auto"}))
    expect(page.locator("#certain")).to_contain_text(LOST)
    page.fill("#config", "<b>{")
    expect(page.locator("#answer")).to_contain_text("This cannot be read")


@pytest.mark.slow
def test_defects_can_be_searched_and_filtered_and_none_is_hidden_before_its_first_release(page):
    page.goto("#defects")
    page.fill("#words", "micro-batches ACCUMULATION")
    for name, value in (("#zero", "2"), ("#effect", "silent"), ("#release", "0.18.2")):
        page.select_option(name, value)
        expect(page.locator("#defects")).to_contain_text(LOST)
    page.select_option("#release", "0.18.3")
    expect(page.locator("#defects")).not_to_contain_text(LOST)
    page.goto(f"#defect?name={CPU_CRASH}")
    expect(page.locator("#releases tbody tr").last).to_have_text("0.18.1 to 0.18.3absent")
