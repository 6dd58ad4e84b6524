"""Faults planted in a copy of DeepSpeed must each fail, for the right reason."""

import re

import pytest

from dsparity.runner.measure import measure
from dsparity.schemas.fault import Fault
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.storage import migrations
from dsparity.storage.results import RecordFolder
from measuring import untimed

STAGE_2 = "zero/stage2-fp32-mlp-torch-adam"
ONE_PERCENT = ("all_scaled", 0.01)
NO_HEADER = "Error building extension 'dc':\n1\n2\n3\nfatal error: nccl.h: No such file"


@pytest.fixture
def with_fault(faulty):
    return lambda fault, name=STAGE_2, **settings: untimed(name, faulty(fault).with_settings(**settings))


def assert_faults_match_their_messages(record):
    """Older records have only the message, from which the migration must read the same fault."""
    older = [fault.model_dump(include={"kind", "message", "step", "quantity", "tensor"}) for fault in record.faults]
    older = [fault | {"message": fault["message"].partition(" (at deepspeed/")[0]} for fault in older]
    stored = record.model_dump(mode="json") | {"schema": 1, "faults": older}
    for fault, migrated in zip(record.faults, migrations.upgraded(stored)["faults"], strict=True):
        if fault.symptom != "miscounted" and "scale stayed" not in fault.message:  # which came with format 2
            assert fault.symptom and Fault(**migrated).signature == fault.signature


def test_the_copy_passes_with_no_fault_on(faulty):
    assert untimed(STAGE_2, faulty()).status == "pass"


@pytest.mark.parametrize(
    ("fault", "name", "reason"),
    [
        (ONE_PERCENT, STAGE_2, r"^step 1: gradient of layers.0.weight is scaled by 1.01 "),
        (ONE_PERCENT, "zero/stage2-bf16-llama", r"^step 1: gradient of all tensors pooled is scaled by 1.0[01]"),
        ("rank_dropped", STAGE_2, r"^step 1: gradient of layers.0.weight lacks the contribution of rank 1 "),
        ("no_weight_decay", STAGE_2, r"^step 1: update of layers.0.weight is wrong"),
        ("no_step", "zero/stage0-fp32-mlp-torch-adam", r"^step 1: the update was skipped"),
        (
            ("ranks_drift", "head.bias"),
            "zero/stage0-fp32-mlp-torch-adam",
            r"^step 1: weight of head.bias on rank 1 differs",
        ),
        (
            ("stale_weight", "head.bias"),
            "zero/stage1-bf16-mlp-torch-adam",
            r"^step 1: working weight of head.bias is not its master",
        ),
        ("stage_ignored", STAGE_2, r"^the path did not run: expected that the engine is at stage 2"),
        ("offload_ignored", "offload/stage2-cpu-optimizer-bf16-llama-torch-adam", r"optimizer state is offloaded"),
        ("autocast_ignored", "autocast/stage1-bf16-mlp", r"^the path did not run: expected that logits are bf16"),
    ],
)
def test_wrong_training_fails(with_fault, fault, name, reason):
    record = with_fault(fault, name)
    assert record.status == "fail"
    assert re.search(reason, record.reason), record.reason
    assert_faults_match_their_messages(record)


@pytest.mark.parametrize(
    ("fault", "name", "words"),
    [
        ("client_state_lost", "stage0-resume", "`client_state` comes back"),
        ("samples_not_loaded", "stage0-resume", "the counts of steps and samples go on"),
        ("latest_not_moved", "stage0-resume-untagged", "step 4: "),
        ("trained_weights_excluded", "stage0-resume-frozen-excluded-mostly-frozen", "step 4: "),
        ("buffers_not_exported", "stage2-bf16-odd-sizes-tied-frozen-buffers-export-script", "blocks.0.gain is missing"),
        ("export_script_raises", "stage2-bf16-odd-sizes-tied-frozen-buffers-export-script", "raised KeyError"),
        ("first_rank_modifies", "stage3-modified-on-one-rank", "step 1: "),
        ("every_rank_loads_the_same", "stage0-data-loader", "the replicas see each sample once"),
        ("monitor_sums_the_losses", "stage2-accumulation-logged", "the monitor has the step's mean loss"),
        ("inputs_not_cast", "stage2-fp16-cast-inputs", "given by position arrives in fp16"),
    ],
)
def test_a_fault_in_what_the_loop_is_handed_fails(with_fault, fault, name, words):
    record = with_fault(fault, f"training/{name}")
    assert (record.status, words in record.reason) == ("fail", True), record.reason


@pytest.mark.parametrize("name", [STAGE_2, "zero/stage1-fp16-mlp", "autocast/stage2-fp16-llama"])
def test_nan_fails_even_where_deepspeed_skips_the_step(with_fault, name):
    record = with_fault("nan", name)
    assert (record.status, record.score) == ("fail", 1000)
    assert re.match(r"step 3: .*NaN", record.reason), record.reason
    assert_faults_match_their_messages(record)


def test_a_crash_names_the_rank_and_the_command_that_repeats_it(with_fault):
    record = with_fault(("raises", "planted [bold]crash", 1))
    assert (record.status, record.score) == ("fail", 10_000)
    place = r"deepspeed/planted/running.py:\d+: raise RuntimeError\(text\)"
    assert re.fullmatch(rf"crash: rank 1 raised RuntimeError: planted \[bold\]crash \(at {place}\)", record.reason)
    assert_faults_match_their_messages(record)
    assert re.fullmatch(
        rf"dsparity run -k {STAGE_2} --deepspeed '.*/Deep Speed é' --device cpu --ranks 2 --seed 0",
        record.reproduce["native"],
    )


def test_dynamos_own_unsupported_is_a_crash_and_not_a_skip(with_fault):
    record = with_fault("graph_break")
    assert (record.status, record.score) == ("fail", 10_000)
    assert "raised Unsupported" in record.reason


def test_a_segfault_is_a_crash(with_fault):
    record = with_fault(("signalled", 11))
    assert (record.status, record.reason) == ("fail", "crash: rank 1 killed by signal 11 (Segmentation fault)")
    assert "faulty_backward" in record.detail
    assert_faults_match_their_messages(record)


def test_a_hang_fails_with_every_ranks_stack_and_is_tried_again_under_a_longer_deadline(with_fault, tmp_path):
    record = with_fault("hang", timeout=8)
    assert (record.status, record.reason) == ("fail", "hang: rank 0 and rank 1 did not finish in 8 s")
    assert record.detail.count("in faulty_backward") == 2
    folder = RecordFolder(folder=tmp_path)
    folder.put(record)
    assert [folder.settled(catalogue()[STAGE_2], Settings(timeout=seconds)) for seconds in (8, 9)] == [
        record,
        None,
    ]


def test_collectives_end_in_order_as_on_gpus(faulty):
    record = measure(catalogue()["zero/stage0-fp32-mlp"], faulty("waits_for_the_last"), timed=False, metered=False)
    assert record.status == "pass", record.reason


@pytest.mark.parametrize("is_async", [False, True])
def test_ranks_that_wait_for_each_other_fail_before_the_deadline(with_fault, is_async):
    record = with_fault(("deadlock", is_async), timeout=600)
    assert record.reason.startswith("hang: rank 0 and rank 1 wait for each other")
    assert (record.status, record.faults[0].symptom) == ("fail", "out-of-step")
    assert record.detail.count("in faulty_backward") == 2


@pytest.mark.parametrize("fault", [("signalled", 9), "out_of_memory", ("raises", NO_HEADER)])
def test_the_machines_faults_are_not_deepspeeds(with_fault, fault):
    record = with_fault(fault)
    assert (record.status, record.score, record.settled) == ("error", None, False)
