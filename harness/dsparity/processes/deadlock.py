"""Tells that a job's ranks all wait for each other, so that its verdict need not wait for the deadline.

A rank that waits for anything else, such as a disk, a lock or a busy core, may only be slow.
"""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import FrameType

import psutil

MESSAGE = "wait for each other"

#: Libraries take SIGUSR1 and SIGUSR2.
_QUESTION = signal.SIGRTMIN + 7
_SUFFIX, _OF_COLLECTIVES = ".stacks", "/torch/distributed/distributed_c10d.py"
#: Native code that these call sleeps only for a collective: DeepCompile's operators, and the waits of stage 3.
_OF_WAITS = ("/torch/_ops.py", "/deepspeed/utils/nvtx.py", "/deepspeed/runtime/zero/partition_parameters.py")
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_ANSWER, _LOOKS = 1.0, 0.1, 3
#: Gloo polls its sockets while it waits.
_IDLE_SHARE = 0.05


def hold_questions() -> None:
    """Before a process has a second thread, so that none is ever interrupted by one."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [_QUESTION])


def answer_at(stem: Path) -> None:
    """In a rank whose collectives wait for the job's other ranks alone, and so for no GPU or other host."""
    (file := stem.with_suffix(_SUFFIX)).touch()

    def answer() -> None:  # faulthandler would read the frames without the GIL, and crash a rank that has just woken
        while signal.sigwait([_QUESTION]):
            file.write_text("".join(map(_collective_at, sys._current_frames().values())))

    threading.Thread(target=answer, daemon=True).start()


def _collective_at(innermost: FrameType) -> str:
    """A thread's stack, if it is in one."""
    stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(innermost)]
    is_in_one = stack[0][0].endswith(_OF_WAITS) or any(file.endswith(_OF_COLLECTIVES) for file, _ in stack)
    return ascii(stack) if is_in_one else ""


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
        is_stuck = bool(stacks) and all(stacks)
        self._times_seen = self._times_seen + 1 if is_stuck and stacks == self._stacks else int(is_stuck)
        self._looked, self._stacks = time.monotonic(), stacks
        return self._times_seen >= _LOOKS


def _stacks(files: Mapping[psutil.Process, Path]) -> list[str]:
    """If every thread is asleep: for each process, those of its threads that are in collectives."""
    try:
        threads = [psutil.Process(thread.id) for one in files for thread in one.threads()]
        if any(one.status() != psutil.STATUS_SLEEPING for one in threads):
            return []
        for process, file in files.items():
            file.write_text("")
            process.send_signal(_QUESTION)
    except psutil.NoSuchProcess:
        return []
    time.sleep(_SECONDS_TO_ANSWER)
    return [file.read_text() for file in files.values()]
