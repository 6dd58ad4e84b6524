"""Brings the ranks' readings to rank 0, and its verdict back.

It goes through the job's key-value store. So it makes no process group, never pairs with a collective of DeepSpeed's,
and can give up on a rank that does not come.
"""

import itertools
import os
import pickle
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch.distributed as dist

#: Well under the timeout of any collective in which another rank may be waiting.
PATIENCE_SECONDS = 120.0
#: The store takes values of up to 8 MB.
_MOST_BYTES = 2**22
_OFF = "off"

Reading = TypeVar("Reading")
Verdict = TypeVar("Verdict")


class Abandoned(Exception):
    """Another rank has turned its watch off, or never had one."""


class Exchange:
    _numbers = itertools.count()

    def __init__(self) -> None:
        self._prefix = f"dsparity/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(self._numbers)}"
        self._uses = Counter[str]()

    def decide(self, topic: str, reading: Reading, judge: Callable[[Sequence[Reading]], Verdict]) -> Verdict:
        """Every rank must call it. `judge` runs on rank 0, with the readings by rank."""
        self._uses[topic] += 1
        store, key, others = self._store(), f"{topic}/{self._uses[topic]}", range(1, dist.get_world_size())
        if rank := dist.get_rank():
            _put(store, f"{key}/reading/{rank}", reading)
            _wait(store, [f"{key}/verdict"], topic)
            verdict: Verdict = _get(store, f"{key}/verdict")
            store.set(f"{key}/taken/{rank}", b"1")
            return verdict
        readings, receipts = ([f"{key}/{name}/{rank}" for rank in others] for name in ("reading", "taken"))
        _wait(store, readings, topic)
        verdict = judge([reading, *(_get(store, one) for one in readings)])
        _put(store, f"{key}/verdict", verdict)
        _wait(store, receipts, topic)  # the store may end with this process
        for one in (*readings, f"{key}/verdict"):
            for piece in _pieces(store, one):
                store.delete_key(piece)
            store.delete_key(one)
        for one in receipts:
            store.delete_key(one)
        return verdict

    def abandon(self, reason: str) -> None:
        """The other ranks learn of it at their next exchange."""
        if dist.is_initialized():
            self._store().set(_OFF, reason.encode(errors="replace"))

    def _store(self) -> Any:
        """Not kept, since a store that outlived its process group would mislead the next one."""
        return dist.PrefixStore(self._prefix, dist.distributed_c10d._get_default_store())


def _wait(store: Any, keys: list[str], topic: str) -> None:
    started = time.monotonic()
    while keys and not store.check(keys):
        if store.check([_OFF]):
            raise Abandoned(store.get(_OFF).decode())
        if (waited := time.monotonic() - started) > PATIENCE_SECONDS:
            raise Abandoned(
                f"the watch is off, since not every rank came to {topic} within {PATIENCE_SECONDS:g} s. "
                "Every rank of the job must be watched"
            )
        time.sleep(min(0.001 + waited / 10, 0.1))


def _put(store: Any, key: str, value: object) -> None:
    data = pickle.dumps(value)
    starts = range(0, len(data), _MOST_BYTES)
    for index, start in enumerate(starts):
        store.set(f"{key}/{index}", data[start : start + _MOST_BYTES])
    store.set(key, str(len(starts)))


def _get(store: Any, key: str) -> Any:
    return pickle.loads(b"".join(map(store.get, _pieces(store, key))))


def _pieces(store: Any, key: str) -> list[str]:
    return [f"{key}/{index}" for index in range(int(store.get(key)))]
