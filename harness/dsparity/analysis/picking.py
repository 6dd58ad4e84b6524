"""Picks the scenarios that are likeliest to show what a change has done, for as long as there is time."""

import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from dsparity.analysis import relevance
from dsparity.analysis.difference import Difference
from dsparity.catalogue import reach
from dsparity.catalogue.crossings import WITH
from dsparity.catalogue.reach import ReachMap
from dsparity.catalogue.traits import TRAITS
from dsparity.catalogue.upstream import FAMILY as UPSTREAM
from dsparity.catalogue.workarounds import WITHOUT
from dsparity.catalogue.zero import PLAIN
from dsparity.schemas.scenario import Scenario

#: How much likelier a scenario with a GPU's code is to show a change that names streams or copies.
_FOR_GPUS = 6.0
#: One pick in so many is of the quick suite, since the map is of one release and may not know what a change reaches.
_QUICK_EVERY = 6
#: And one in so many is a plain training, for as long as any reaches the change.
_PLAIN_EVERY = 3
#: One in so many is for changed statements that none has run: for this share of them, if it takes as long as a build.
_NEEDED_EVERY, _WORTH_A_BUILD = 3, 0.25
#: A comparison runs both sides, and counts their work.
_RUNS = 2.5
#: Of a scenario that the map lacks; and what is added to each, so that the very cheapest do not win by that alone.
_UNKNOWN_SECONDS, _OVERHEAD_SECONDS = 60.0, 5.0
#: The ops for NVMe and for DeepCompile are seldom in the cache, and take longer to build than any other.
_SECONDS_OF_A_BUILD = 60.0
#: Of one of DeepSpeed's tests that the map lacks.
_SECONDS_OF_A_TEST = 4.0
#: What such a test is worth beside a scenario, which has a reference and meters too.
_OF_A_TEST = 0.25
#: A name that more than this share of them use says nothing of one.
_FEW_TESTS = 0.05
#: One that fails in the map judges less, and must be run on both sides.
_IF_FAILING = 0.5
#: Beside a changed statement, what it is worth that the map lacks a candidate.
_UNMAPPED = 0.02
#: So many letters make `quantized` and `quantizer` one word.
_STEM = 7
_AFTER_A_WASTE, _IF_PUT_OFF = 0.3, 0.1
#: A statement is rare if no more than this share of the scenarios run it.
_RARE = 0.06


class Picks:
    """Iterating gives the next scenario whenever a job is free. A user's own checks come first, whatever they cost."""

    def __init__(
        self,
        difference: Difference,
        candidates: Sequence[Scenario],
        deadline: float,
        tests: Mapping[str, Collection[str]] = {},
    ) -> None:
        """`deadline` is by `time.monotonic`. `tests` has the words in the code of each of DeepSpeed's own."""
        known = reach.with_tests() if any(one.family == UPSTREAM for one in candidates) else reach.shipped()
        self._candidates, self._deadline = candidates, deadline
        self._places = {one.id: index for index, one in enumerate(candidates)}
        self._halfway = (time.monotonic() + deadline) / 2
        #: The native op that each is yet to wait for, if it is a slow one.
        self._builds = np.array(list(map(_build_of, candidates)))
        self._running_seconds = np.array([_seconds(one, known) for one in candidates])

        found = relevance.of(difference, known)
        naming = np.hstack(
            [_naming(difference, candidates, tests), kernels := _naming_a_kernel(difference, candidates)]
        )
        direct, around = (
            _members(known, list(map(known.members, own)), candidates) for own in (found.direct, found.around)
        )
        unmapped = np.array([[not (one.id in known.seconds or one.large)] for one in candidates], dtype=np.float32)
        #: For each candidate, whether it is in each group that matters, enters each changed function, and runs each
        #: changed statement.
        self._runs = np.hstack(
            [unmapped, direct, naming, around * np.hstack([direct, naming]).any(axis=1, keepdims=True)]
        )
        running, is_own = _members(known, found.running, candidates) > 0, [one.family != UPSTREAM for one in candidates]
        self._enters, self._running = np.hstack([_members(known, found.entering, candidates), kernels]) > 0, running
        self._has_failed = np.zeros(len(candidates), dtype=bool)
        #: For each candidate, whether it runs each rare statement.
        self._runs_rare = running[:, running[is_own].sum(axis=0) <= _RARE * sum(is_own)]
        rarity = np.log1p(len(candidates) / np.maximum(self._runs.sum(axis=0), 1))
        weights = [_UNMAPPED, *found.direct.values(), *[relevance.BESIDE] * naming.shape[1], *found.around.values()]
        self._worth = (np.array(weights) * rarity).astype(np.float32)

        words = [set(re.split("[/-]", one.id)) for one in candidates]
        vocabulary = sorted(set[str]().union(*words))
        self._has = np.array([[word in own for word in vocabulary] for own in words], dtype=np.float32)
        self._novelty = np.ones(len(vocabulary), dtype=np.float32)
        #: For each word, in how many ids it was of scenarios that judged nothing; and whether it was in one that did.
        self._wasted, self._is_sound = np.zeros_like(self._novelty), np.zeros(len(vocabulary), dtype=bool)

        def promise(one: Scenario, failing: Collection[str] = frozenset(known.failing)) -> float:
            suits = _FOR_GPUS if one.gpu_branches and difference.is_for_gpus else 1.0
            return suits * (_OF_A_TEST if one.family == UPSTREAM else 1.0) * (_IF_FAILING if one.id in failing else 1.0)

        self._promise = np.array(list(map(promise, candidates)))
        self._is_left, self._is_suspect = np.ones(len(candidates), dtype=bool), np.zeros(len(candidates), dtype=bool)
        self.started: list[Scenario] = []

    def __iter__(self) -> Iterator[Scenario]:
        yield from (self._take(index) for index, one in enumerate(self._candidates) if one.family == "project")
        is_quick = np.array([one.quick and not one.workload.compiles for one in self._candidates])
        is_plain = np.array([bool(PLAIN.fullmatch(one.id)) for one in self._candidates])
        while True:
            fits, taken = self._is_left & self._fits(), np.count_nonzero(~self._is_left)
            scores, quick = self._scores() * fits, np.flatnonzero(is_quick & fits)
            if (suspects := scores * self._is_suspect).any():
                yield self._take(int(suspects.argmax()))
            elif len(quick) and (not scores.any() or taken % _QUICK_EVERY == _QUICK_EVERY - 1):
                yield self._take(max(map(int, quick), key=lambda index: (scores[index], self._freshness()[index])))
            elif (scores * is_plain).any() and taken % _PLAIN_EVERY == 1:
                yield self._take(int((scores * is_plain).argmax()))
            elif (needed := scores * self._is_needed()).any() and taken % _NEEDED_EVERY == _NEEDED_EVERY - 1:
                yield self._take(int(needed.argmax()))
            elif scores.any():
                yield self._take(int(scores.argmax()))
            else:
                return

    def learn(self, name: str, has_judged: bool) -> None:
        """What is skipped or crashes on both sides says nothing, and its likes are then picked less."""
        if (place := self._places.get(name)) is None:
            return
        if has_judged:
            self._is_sound |= self._has[place] > 0
            self._builds[self._builds == self._builds[place]] = ""
        else:
            self._has_failed[place] = True
            suspects = self._has[place] * ~self._is_sound
            self._wasted += suspects / max(suspects.sum(), 1) ** 0.5

    def put_off(self, names: Collection[str]) -> None:
        self._promise[[self._places[name] for name in names if name in self._places]] *= _IF_PUT_OFF

    def suspect(self, names: Collection[str]) -> None:
        """These come before all others."""
        self._is_suspect[[self._places[name] for name in names if name in self._places]] = True

    @property
    def has_suspects(self) -> bool:
        return bool((self._scores() * (self._is_suspect & self._is_left & self._fits())).any())

    def rare_statements(self, name: str) -> set[int]:
        """A number for each changed statement that it runs, and that few others do."""
        return set(np.flatnonzero(self._runs_rare[self._places[name]]).tolist()) if name in self._places else set()

    def enters_the_change(self, name: str) -> bool:
        return bool(self._enters[self._place(name)].any())

    def has_time_for(self, name: str) -> bool:
        return bool(self._ends()[self._place(name)] <= self._deadline)

    def has_time_for_all(self) -> bool:
        return bool(time.monotonic() + self._seconds[self._scores() * self._is_left > 0].sum() <= self._deadline)

    @property
    def chances(self) -> dict[str, float]:
        """The scores of those that reach the change and were not started, the likeliest first."""
        scores = self._scores() * self._is_left
        return {self._candidates[one].id: scores[one] for one in np.argsort(-scores, kind="stable") if scores[one]}

    @property
    def _seconds(self) -> NDArray[np.float64]:
        return self._running_seconds + _SECONDS_OF_A_BUILD * (self._builds != "")

    def _ends(self) -> NDArray[np.float64]:
        """When each would end if it were started now. The two sides mostly share a build."""
        return time.monotonic() + (_RUNS - 1) * self._running_seconds + self._seconds

    def _place(self, name: str) -> int:
        """A crossing, or one with a workaround, goes by the candidate that it was made from."""
        while name not in self._places and WITHOUT in name:
            name = name.rpartition(WITHOUT)[0]
        return self._places[name if name in self._places else name.partition(WITH)[0]]

    def _scores(self) -> NDArray[np.float64]:
        promise = self._promise * _AFTER_A_WASTE ** (self._has @ (self._wasted * ~self._is_sound))
        return (self._runs @ self._worth) * self._freshness() * promise / (self._seconds + _OVERHEAD_SECONDS)

    def _freshness(self) -> NDArray[np.float64]:
        """By how often the words of its id have been picked already, so that the picks differ from each other."""
        return 0.25 + (self._has @ self._novelty) / self._has.sum(axis=1)

    def _fits(self) -> NDArray[np.bool_]:
        if not self.started:
            return np.ones_like(self._is_left)
        return (self._ends() <= self._deadline) | self._is_needed()

    def _is_needed(self) -> NDArray[np.bool_]:
        """Early on, those that run a part of the change which none has judged, however long they take."""
        judging = ~(self._is_left | self._has_failed)
        functions, statements = (one[:, ~one[judging].any(axis=0)].sum(axis=1) for one in (self._enters, self._running))
        least = np.where(self._seconds < _SECONDS_OF_A_BUILD, 0, _WORTH_A_BUILD * self._running.shape[1])
        return ((functions > 0) | (statements > least)) & (time.monotonic() < self._halfway)

    def _take(self, index: int) -> Scenario:
        self._is_left[index] = False
        # Dividing all by the largest keeps a long run of halvings from coming to 0.
        self._worth = np.maximum(self._worth * (1 - self._runs[index] / 2) / self._worth.max(initial=1e-30), 1e-30)
        self._novelty *= 1 - self._has[index] / 2
        self.started.append(self._candidates[index])
        return self._candidates[index]


def _seconds(scenario: Scenario, known: ReachMap) -> float:
    return known.seconds.get(scenario.id, _SECONDS_OF_A_TEST if scenario.family == UPSTREAM else _UNKNOWN_SECONDS)


def _build_of(scenario: Scenario) -> str:
    if "nvme" in scenario.id.replace("nv-me", "nvme"):
        return "nvme"
    is_deep = scenario.family == UPSTREAM or getattr(scenario.workload, "compiler", None) == "deepcompile"
    return "deepcompile" if scenario.workload.compiles and is_deep else ""


def _naming(
    difference: Difference, candidates: Sequence[Scenario], tests: Mapping[str, Collection[str]]
) -> NDArray[np.float32]:
    """A column for each changed function or module that a few tests name, for the sake of those that the map lacks."""
    changed = (one for side in (difference.base, difference.head) for own in side.values() for one in own)
    names = {part for one in changed for part in one.function.split(".")}
    names |= {PurePosixPath(file).stem for file in difference.files}
    found = np.array(
        [[name in tests.get(one.id, ()) for name in sorted(names)] for one in candidates], dtype=np.float32
    )
    return found[:, found.sum(axis=0) <= _FEW_TESTS * len(tests)]


def _naming_a_kernel(difference: Difference, candidates: Sequence[Scenario]) -> NDArray[np.float32]:
    """The map is made without CUDA. So a trait that needs it has a column if the change has its name's stem."""
    changed = (f"{one.function} {one.words}" for own in difference.head.values() for one in own)
    text = " ".join((*difference.files, *changed)).lower()
    named = [name for name, one in TRAITS.items() if one.cuda_only and name.partition("-")[0][:_STEM] in text]
    return np.array([[name in one.traits for name in named] for one in candidates], dtype=np.float32)


def _members(known: ReachMap, sets: Sequence[int], candidates: Sequence[Scenario]) -> NDArray[np.float32]:
    """A row for each candidate, and a column for each set. One that the map lacks is in none."""
    bit_of, size = {name: bit for bit, name in enumerate(known.seconds)}, len(known.seconds) // 8 + 1
    packed = np.frombuffer(b"".join(one.to_bytes(size, "little") for one in sets), np.uint8).reshape(len(sets), size)
    bits = np.unpackbits(packed, axis=1, bitorder="little")
    return bits[:, [bit_of.get(one.id, len(bit_of)) for one in candidates]].T.astype(np.float32)
