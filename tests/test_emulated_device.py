"""The emulated device does as CUDA does, and a race that the check names gives wrong numbers in a legal order."""

import pytest

from dsparity.processes import placement
from dsparity.processes.job import Process
from dsparity.schemas.fault import Fault


@pytest.fixture
def run(launcher):
    def run(name, *arguments, ranks=1):
        where, payload = placement.choose("emulated", ranks, 0), {"name": name, "arguments": list(arguments)}
        processes = [
            Process(name=f"rank {rank}", entry="emulated_programs:run", payload=payload, env=env)
            for rank in range(ranks)
            for env in [placement.rank_environment(where, rank, 0)]
        ]
        outcome = launcher.parent.run(processes, 60)
        assert outcome.failure is None, outcome.failure.detail
        return outcome.values[0]["value"], [Fault(**race) for race in outcome.values[0]["races"]]

    return run


def test_a_missing_wait_is_named_by_both_accesses_and_reads_stale_numbers(run):
    assert run("side_stream", True) == ([2.0] * 4, [])
    value, (race,) = run("side_stream", False)
    assert value == [0.0] * 4
    assert [(one.writes, one.operator, one.file, one.stream) for one in race.accesses] == [
        (True, "add_", "emulated_programs.py", "the default stream"),
        (False, "mul", "emulated_programs.py", "stream 1"),
    ]
    assert race.accesses[1].line - race.accesses[0].line == 4
    assert race.message.endswith("stream 1 does not wait for the default stream")


def test_memory_that_is_freed_without_record_stream_is_handed_out_again(run):
    assert run("freed_in_use", True) == ([2.0] * 4, [])
    value, (race,) = run("freed_in_use", False)
    assert (value, race.symptom) == ([14.0] * 4, "reused")


def test_a_copy_to_pinned_memory_is_not_done_until_it_is_waited_for(run):
    assert run("offload", True, True) == run("offload", False, False) == ([1.0] * 4, [])
    value, (race,) = run("offload", True, False)
    assert (value, race.accesses[1].stream) == ([0.0] * 4, "the host")


def test_a_blocking_copy_from_pinned_memory_takes_its_turn_on_the_stream(run):
    assert run("round_trip") == ([1.0] * 4, [])


def test_a_collective_runs_on_a_stream_of_its_own(run):
    assert run("reduction", True, ranks=2) == ([2.0] * 4, [])
    _, (race,) = run("reduction", False, ranks=2)
    assert (race.accesses[0].operator, race.accesses[0].stream) == ("allreduce_", "NCCL's stream")


def test_backward_runs_on_the_stream_of_its_forward(run):
    assert run("backward_streams") == ({"usual": True, "side": True, "gradient": [6.0] * 4}, [])


def test_an_event_is_not_done_at_once_but_a_loop_that_polls_it_ends(run):
    assert run("polling") == (False, [])


def test_it_refuses_what_cuda_and_nccl_refuse(run):
    said, _ = run("refusals")
    words = {
        "mixed": "Expected all tensors to be on the same device",
        "freed": "illegal memory access",
        "host": "No backend type associated with device type cpu",
        "strided": "must be contiguous",
        "sparse": "must be CUDA and dense",
        "int16": "not supported for NCCL",
        "bitwise": "bitwise",
    }
    assert said.keys() == words.keys()
    assert all(words[name] in text for name, text in said.items()), said
