"""The rule of streams, on sequences of launches and waits."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsparity.devices.ordering import Ordering

BLOCK, EVENT, GROUP = 1000, 1, 1


def place(name):
    return "file.py", 1, name, "", "aten::add"


def span(writes, low=0, high=64, layout=None, on_host=False):
    return [(BLOCK, on_host, BLOCK + low, BLOCK + high, layout, writes)]


def found(ordering):
    return [(one.kind, one.first.place[2], one.second.place[2]) for one in ordering.hazards.values()]


@pytest.fixture
def written():
    """A block of stream 0's, which that stream has been asked to write."""
    ordering = Ordering()
    ordering.allocate(BLOCK, 64, 0)
    ordering.launch(0, place("first"), span(True))
    return ordering


def wait(ordering, stream, other):
    ordering.record(EVENT, other)
    ordering.wait(EVENT, stream)


@pytest.mark.parametrize(
    ("between", "races"),
    [
        (lambda _: None, True),
        (lambda one: wait(one, 1, 0), False),
        (lambda one: wait(one, 0, 1), True),
        (lambda one: wait(one, 2, 0) or wait(one, 1, 2), False),
        (lambda one: wait(one, 1, 2) or wait(one, 2, 0), True),
        (lambda one: one.finish_stream(0), False),
        (lambda one: one.finish_stream(1), True),
        (lambda one: one.finish_device(), False),
        (lambda one: one.record(EVENT, 0) or one.finish(EVENT), False),
        (lambda one: one.wait(EVENT, 1) or one.record(EVENT, 0), True),
        (lambda one: one.record_stream(BLOCK, 1), True),
        (lambda one: one.look(True) or one.finish_device() or wait(one, 1, 0) or one.look(False), True),
        (lambda one: one.record(EVENT, 0) or one.look(True) or one.finish(EVENT) or one.look(False), False),
    ],
)
def test_a_read_on_another_stream_needs_a_chain_of_waits(written, between, races):
    between(written)
    written.launch(1, place("second"), span(False))
    assert found(written) == ([("unordered", "first", "second")] if races else [])


@pytest.mark.parametrize(
    ("first", "second", "races"),
    [
        (span(False), span(False), False),
        (span(False), span(True), True),
        (span(True, 0, 32), span(True, 32, 64), False),
        (span(True, 0, 33), span(True, 32, 64), True),
        (span(True, 0, 56, ((4, 8), (16, 1))), span(True, 8, 64, ((4, 8), (16, 1))), False),  # two sets of columns
        (span(True, 0, 56, ((4, 8), (16, 1))), span(False, 20, 22), True),
    ],
)
def test_only_a_write_to_the_same_bytes_conflicts(first, second, races):
    ordering = Ordering()
    ordering.launch(0, place("first"), first)
    ordering.launch(1, place("second"), second)
    assert bool(ordering.hazards) == races


@pytest.mark.parametrize(
    ("before_the_free", "races"),
    [(lambda _: None, True), (lambda one: one.record_stream(BLOCK, 1), False), (lambda one: wait(one, 0, 1), False)],
)
def test_freed_memory_goes_back_to_its_own_stream_at_once(written, before_the_free, races):
    wait(written, 1, 0)
    written.launch(1, place("reader"), span(False))
    before_the_free(written)
    written.free(BLOCK)
    written.allocate(BLOCK, 64, 0)
    written.launch(0, place("next owner"), span(True))
    assert found(written) == ([("reused", "reader", "next owner")] if races else [])


@pytest.mark.parametrize("waits", [False, True])
def test_another_stream_must_wait_before_it_fills_new_memory(written, waits):
    written.free(BLOCK)
    written.allocate(BLOCK, 64, 0)
    if waits:
        wait(written, 1, 0)
    written.launch(1, place("filler"), span(True))
    assert found(written) == ([] if waits else [("reused", "first", "filler")])


def test_an_asynchronous_collective_runs_on_the_stream_that_torch_makes_wait(written):
    written.collective(0, GROUP, True, place("collective"), span(True))
    wait(written, 7, 0)
    written.launch(0, place("too soon"), span(False))
    wait(written, 0, 7)
    written.launch(0, place("in time"), span(False))
    assert found(written) == [("unordered", "collective", "too soon")]


def test_one_groups_collectives_follow_each_other_and_two_groups_do_not():
    ordering = Ordering()
    for stream, group in ((1, GROUP), (2, GROUP), (3, GROUP + 1)):
        ordering.collective(stream, group, False, place(f"on {stream}"), span(True))
    assert found(ordering) == [("unordered", "on 1", "on 3"), ("unordered", "on 2", "on 3")]


def test_the_host_must_wait_for_a_copy_to_pinned_memory():
    ordering = Ordering()
    ordering.launch(0, place("copy"), span(True, on_host=True))
    ordering.touch(place("too soon"), span(False, on_host=True))
    ordering.finish_stream(0)
    ordering.touch(place("in time"), span(False, on_host=True))
    assert found(ordering) == [("unordered", "copy", "too soon")]


STREAM = st.integers(0, 2)


@given(st.lists(st.tuples(st.sampled_from(["read", "write", "wait", "finish"]), STREAM, STREAM), max_size=12))
def test_a_program_races_exactly_if_two_conflicting_accesses_have_no_path_between_them(program):
    ordering, before, by_host, accesses = Ordering(), {0: set(), 1: set(), 2: set()}, set(), []
    for number, (what, stream, other) in enumerate(program):
        if what == "wait":
            wait(ordering, stream, other)
            before[stream] |= before[other]
        elif what == "finish":
            ordering.finish_stream(stream)
            by_host |= before[stream]
        else:
            ordering.launch(stream, place(str(number)), span(what == "write"))
            accesses.append((number, what == "write", before[stream] | by_host))
            before[stream].add(number)
    pairs = itertools.combinations(accesses, 2)
    assert bool(ordering.hazards) == any((one[1] or two[1]) and one[0] not in two[2] for one, two in pairs)
