"""`--jobs`: scenarios side by side, each on a thread that only waits for its processes.

A job shares the machine or has it alone. Whatever is timed has it alone.
"""

import contextlib
import itertools
import math
import operator
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil

from dsparity.runner.launcher import Launcher

Item = TypeVar("Item")
Result = TypeVar("Result")

#: What a rank or the reference of a small scenario may need, with room for a compiler.
_BYTES_A_PROCESS = 2**30
#: A rank often waits for its peers or for the reference.
_RANKS_A_CORE = 1.25
_CGROUP = Path("/sys/fs/cgroup")


class _Thread(threading.local):
    #: Which of the scenarios that run side by side this one is. None where there is one at a time.
    slot: int | None = None
    is_alone = False
    #: Set once nobody waits for its results.
    abandoned = threading.Event()


class _Machine:
    """A readers-writer lock. A job that waits to be alone holds back new sharers, or it might wait for ever."""

    def __init__(self) -> None:
        self._changed, self._door, self._sharers = threading.Condition(), threading.Lock(), 0

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        with self._door, self._changed:
            self._sharers += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharers -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def whole(self) -> Iterator[None]:
        with self._door:
            with self._changed:
                self._changed.wait_for(lambda: self._sharers == 0)
            yield


_machine, _thread = _Machine(), _Thread()


def job_count(launcher: Launcher) -> int:
    """As many as keep the cores busy, and leave every rank memory, and a GPU if it uses one."""
    if launcher.exclusive:
        return 1
    ranks = launcher.settings.ranks
    cores = min(launcher.hardware.cores, _container_limit("cpu.max"))
    memory = min(psutil.virtual_memory().available, _container_limit("memory.max"))
    room = [math.ceil(cores * _RANKS_A_CORE / ranks), int(memory // ((ranks + 1) * _BYTES_A_PROCESS))]
    if launcher.place().device == "cuda":
        room.append(len(launcher.gpus) // ranks)
    return launcher.settings.jobs or max(min(room), 1)


def _container_limit(name: str) -> float:
    """What `docker run --cpus` or `--memory` set. The kernel gives cores as a quota over a period."""
    try:
        amount, *period = map(float, (_CGROUP / name).read_text().split())
    except (OSError, ValueError):  # there is none, or it is `max`
        return math.inf
    return amount / math.prod(period)


def slot() -> int:
    return _thread.slot or 0


def has_company() -> bool:
    """Whether this thread's jobs may run beside others."""
    return _thread.slot is not None and not _thread.is_alone


def is_awaited() -> bool:
    """False once the run that this thread works for has been interrupted."""
    return not _thread.abandoned.is_set()


@contextlib.contextmanager
def machine(*, alone: bool) -> Iterator[None]:
    """Hold it around a job. Inside a block that has it alone, this does nothing more."""
    if not has_company():
        yield
        return
    with _machine.whole() if alone else _machine.shared():
        _thread.is_alone = alone
        try:
            yield
        finally:
            _thread.is_alone = False


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    """The results as they come, which with a count of 1 is in the items' order. An item is taken when a job is free."""
    count = min(count, operator.length_hint(items, count))
    if count <= 1:
        yield from map(work, items)
        return
    pending, done = iter(items), queue.SimpleQueue[tuple[Result] | BaseException | None]()
    taking, abandoned = threading.Lock(), threading.Event()

    def take() -> list[Item]:
        with taking:
            return [] if abandoned.is_set() else list(itertools.islice(pending, 1))

    def serve(number: int) -> None:
        _thread.slot, _thread.abandoned = number, abandoned
        try:
            while taken := take():
                done.put((work(*taken),))
            done.put(None)
        except BaseException as error:
            done.put(error)

    # An interrupted run must not wait for these. Their jobs end with the warm parent.
    for number in range(count):
        threading.Thread(target=serve, args=(number,), daemon=True).start()
    try:
        for _ in range(count):
            for outcome in iter(done.get, None):
                if isinstance(outcome, BaseException):
                    raise outcome
                yield outcome[0]
    finally:
        abandoned.set()
