"""Tells that a job's ranks all wait for each other, so that its verdict need not wait for the deadline.

A rank that waits for anything else, such as a disk, a lock or a busy core, may only be slow.
"""

import faulthandler
import os
import re
import signal
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

MESSAGE = "wait for each other"

#: Libraries take SIGUSR1 and SIGUSR2.
_TELL_STACKS = signal.SIGRTMIN + 7
_SUFFIX = ".stacks"
#: An operator sleeps only for a collective, as DeepCompile's do.
_IN_A_COLLECTIVE = re.compile(r'/torch/distributed/distributed_c10d\.py"|call first\):\n.*/torch/_ops\.py"')
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_ANSWER, _LOOKS = 1.0, 0.1, 3
#: Gloo polls its sockets while it waits.
_IDLE_SHARE = 0.05


def answer_at(stem: Path) -> None:
    """In a rank whose collectives wait for the job's other ranks alone, and so for no GPU or other host."""
    faulthandler.register(_TELL_STACKS, stem.with_suffix(_SUFFIX).open("a"))
    # That leaves it to gloo's threads. In this one or a later one, it could break off a wait for the disk.
    signal.pthread_sigmask(signal.SIG_BLOCK, [_TELL_STACKS])


class Lookout:
    def __init__(self) -> None:
        self._looked, self._used = time.monotonic(), 0.0
        self._stacks: list[str] = []
        self._times_seen = 0

    def sees_one(self, running: Mapping[int, Path]) -> bool:
        """Ask as often as you like. `running` has each process's stem by its id."""
        if (seconds := time.monotonic() - self._looked) < _SECONDS_BETWEEN_LOOKS or not running:
            return False
        files = {psutil.Process(pid): stem.with_suffix(_SUFFIX) for pid, stem in running.items()}
        used, self._used = self._used, sum(sum(one.cpu_times()[:2]) for one in files)
        is_idle = self._used - used < _IDLE_SHARE * seconds * len(files)
        stacks = _stacks(files) if is_idle and all(map(Path.exists, files.values())) else []
        is_stuck = bool(stacks) and all(map(_IN_A_COLLECTIVE.search, stacks))
        self._times_seen = self._times_seen + 1 if is_stuck and stacks == self._stacks else int(is_stuck)
        self._looked, self._stacks = time.monotonic(), stacks
        return self._times_seen >= _LOOKS


def _stacks(files: Mapping[psutil.Process, Path]) -> list[str]:
    """Of each process, if every thread is asleep."""
    try:
        threads = [psutil.Process(thread.id) for one in files for thread in one.threads()]
        if any(one.status() != psutil.STATUS_SLEEPING for one in threads):
            return []
        for process, file in files.items():
            os.truncate(file, 0)
            process.send_signal(_TELL_STACKS)
    except psutil.NoSuchProcess:
        return []
    time.sleep(_SECONDS_TO_ANSWER)
    return [file.read_text(errors="replace") for file in files.values()]
