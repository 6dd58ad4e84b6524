"""DeepSpeed on the emulated device: sound where it waits, and a named race where a wait is taken away."""

import pytest

from dsparity.analysis.changes import compare_records
from dsparity.catalogue.draws import Draw
from dsparity.configs.setup import Setup
from dsparity.runner import races
from dsparity.runner.launcher import emulating, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.storage.results import RecordFolder
from trials import planting

OVERLAP, OFFLOAD = "streams/stage2-overlap", "streams/stage2-cpu-optimizer-overlap"
SHARDED = "runtime/zero/stage3.py"
FAULTS = {
    "no_wait": (SHARDED, "self.reduce_and_partition_stream.wait_stream(get_accelerator().current_stream())", "None"),
    "no_record": (SHARDED, "param.grad.record_stream(get_accelerator().current_stream())", "None"),
}


@pytest.fixture(scope="module")
def emulated(target):
    with emulating(target) as emulated:
        yield emulated


@pytest.fixture(scope="module")
def racing(launcher, tmp_path_factory):
    """Turns a fault on, and gives the copy on the CPU, where no device has been asked for."""
    copy = planting.Copy(tmp_path_factory.mktemp("racing") / "tree")
    for name, change in FAULTS.items():
        copy.plant(name, *change)
    with open_target(launcher, copy.tree) as target:
        yield lambda *faults: copy.turn_on(*faults) and target.with_settings(device=None)


def test_an_emulated_result_says_so_and_has_no_time_and_no_nvml_figure(emulated, target):
    record = measure(catalogue()[OFFLOAD], emulated)
    assert (record.status, record.provenance.placement.device) == ("pass", "emulated"), record.reason
    assert (record.metrics.step_seconds, record.metrics.gpu_bytes) == (None, None)
    assert "--device emulated" in record.reproduce["native"]
    assert emulated.launcher.series != target.launcher.series
    assert "gradients were reduced beside the stream that made them" in record.proofs
    assert "`offload_optimizer` keeps its tensors in pinned memory" in record.proofs
    assert "zero_optimization.overlap_comm" not in record.unproven
    kept = measure(catalogue()[OVERLAP], emulated).metrics
    assert record.metrics.tensor_bytes < 0.75 * kept.tensor_bytes  # offload really moves the state
    assert record.metrics.traffic_bytes == kept.traffic_bytes


def test_what_needs_a_gpus_code_is_skipped_only_if_the_cpu_is_asked_for(target, tmp_path):
    record = measure(catalogue()[OVERLAP], target)
    assert (record.status, record.is_emulated) == ("skip", False)
    assert "--device emulated" in record.reason
    (folder := RecordFolder(folder=tmp_path)).put(record)
    kept = [folder.settled(catalogue()[OVERLAP], Settings(device=device)) for device in ("cpu", None)]
    assert kept == [record, None]


@pytest.mark.parametrize(
    ("fault", "name", "symptom", "function"),
    [
        ("no_wait", "streams/stage3-side-stream", "unordered", "__add_grad_to_ipg_bucket"),
        ("no_record", "streams/stage3", "reused", "__add_grad_to_ipg_bucket"),
    ],
)
def test_a_dropped_wait_is_a_race_that_bites_and_compare_reports_it(racing, fault, name, symptom, function):
    sound, broken = (measure(catalogue()[name], racing(*on), metered=False) for on in ((), (fault,)))
    assert (sound.status, sound.is_emulated, broken.status) == ("pass", True, "fail")
    race = broken.faults[0]
    assert (race.kind, race.symptom) == ("race", symptom)
    assert (SHARDED, function) in [(one.file, one.function) for one in race.accesses]
    assert any(races.HELD_BACK in note for note in broken.notes), broken.notes
    assert [change.fault for change in compare_records(sound, broken) if change.direction == "worse"] == [race]


def test_check_also_tries_a_configs_code_for_gpus(racing):
    scenario = Setup("check/ds", {"zero_optimization": {"stage": 3}}, {}, None).fit(racing()).scenario
    sound, broken = (measure(scenario, racing(*on), timed=False, metered=False) for on in ((), ("no_wait",)))
    assert (sound.status, sound.is_emulated) == ("pass", False)
    assert any("on an emulated GPU" in note for note in sound.notes)
    assert broken.status == "fail" and broken.reason.startswith("on an emulated GPU: step 1: race: ")
    assert "--device" not in broken.reproduce["native"]


def test_a_users_training_fails_for_an_option_that_does_nothing_only_on_gpus(racing):
    scenario = Draw(traits=("stage3", "cpu-both", "unpinned-weights")).scenario("project/mine")
    record = measure(scenario, racing(), timed=False, metered=False)
    assert (record.status, record.defects) == ("fail", ("offloaded-weights-are-always-pinned",)), record.reason


@pytest.mark.parametrize("name", ["streams/stage3-bf16-accumulation", "streams/stage3-free-running"])
def test_a_listed_race_gives_wrong_numbers_in_an_order_that_cuda_allows(emulated, name):
    record = measure(catalogue()[name], emulated, metered=False)
    assert record.status == "known", record.reason
    assert list(races.consequences(catalogue()[name], emulated, record.faults))


def test_a_sound_training_gives_the_same_bits_whichever_stream_is_slow(emulated):
    scenario = catalogue()["streams/stage2-overlap-several-streams"]
    usual = races.ending(scenario, emulated)
    assert [races.ending(scenario, emulated, stream) for stream in range(4)] == [usual] * 4


@pytest.mark.slow
@pytest.mark.parametrize("stage", [1, 2, 3])
def test_deepcompile_trains_and_its_own_collectives_are_counted(emulated, stage):
    record = measure(catalogue()[f"compile/deepcompile-stage{stage}-fp32-mlp"], emulated)
    assert record.status == "pass", record.reason
    assert "every gradient crosses the wire" in record.proofs
