"""Owns the life of one job: forks its processes, and watches them against a deadline."""

import contextlib
import functools
import json
import os
import select
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dsparity.processes import deadlock, process, shortage
from dsparity.processes.job import SERVING, Failure, Job, Outcome, class_name
from dsparity.schemas.errors import HarnessError

_POLL_SECONDS = 0.05
_IDLE_POLL_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 3600.0
#: How long a process that has only lost its peer waits for that peer's own end to show.
_ECHO_SECONDS = 2.0


class Supervisor:
    """Use as a context manager: the processes start on entry, and whatever is left of them ends on exit."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pids: list[int] = []
        self._running: set[int] = set()
        self._memory_kills = shortage.memory_kills()

    def __enter__(self) -> "Supervisor":
        self._job.folder.mkdir(parents=True, exist_ok=True)
        for index, spec in enumerate(self._job.processes):
            self._pids.append(process.fork(functools.partial(process.run, spec, self._stem(index)), signal.SIGKILL))
            self._running.add(index)
        # From here on, a process that ends wakes `watch` at once.
        self._endings, wake = os.pipe2(os.O_NONBLOCK)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake)
        return self

    def __exit__(self, *_: object) -> None:
        for pid in self._pids:
            os.kill(pid, signal.SIGKILL)
        for pid in self._pids:
            os.waitpid(pid, 0)

    def watch(self, client: socket.socket, notify: Callable[[str], None]) -> Outcome:
        """Wait for the job to end. The client cancels it by closing or shutting down its side."""
        outcome = self._follow(client, notify)
        # Asked of a job that ended well too, since native code may pass over a write that failed.
        lack = shortage.of_disk(self._job.folder)
        if outcome.failure is None:
            names = tuple(spec.name for spec in self._job.processes)
            failure = Failure(cause="exit", processes=names, message="finished on a full disk", shortage=lack)
            return Outcome(failure=failure) if lack else outcome
        lack = lack or shortage.of_disk(Path(tempfile.gettempdir())) or shortage.of_memory(self._memory_kills)
        if outcome.failure.exit_code == -signal.SIGBUS:  # how a mapping meets a full file system
            lack = lack or shortage.of_disk(Path("/dev/shm"))
        return Outcome(failure=outcome.failure.replace(shortage=lack))

    def _follow(self, client: socket.socket, notify: Callable[[str], None]) -> Outcome:
        spent = paused = 0.0
        told, lookout = None, deadlock.Lookout()
        while self._running:
            start = time.monotonic()
            cancelled = self._wait(client, _IDLE_POLL_SECONDS if told == SERVING else _POLL_SECONDS)
            if failures := self._collect():
                return Outcome(failure=self._first(failures))
            if cancelled:
                return self._stuck("was stopped")
            reason = self._pause_reason()
            if (news := reason or self._news()) != told:
                notify((told := news) or "")
            if reason is None:
                spent += time.monotonic() - start
            else:
                paused += time.monotonic() - start
            if lookout.sees_one({self._pids[index]: self._stem(index) for index in self._running}):
                return self._stuck(deadlock.MESSAGE)
            if self._running and spent > self._job.timeout:
                return self._stuck(f"did not finish in {self._job.timeout:g} s")
            if paused > _LONGEST_PAUSE_SECONDS and reason != SERVING:
                return self._stuck(f"spent an hour {reason}", classes=(class_name(HarnessError),))
        indices = range(len(self._pids))
        return Outcome(
            values=tuple(json.loads(self._stem(index).with_suffix(".value").read_text()) for index in indices)
        )

    def _first(self, failures: list[Failure]) -> Failure:
        """A process's peers can notice that it has gone before its own end shows."""
        deadline = time.monotonic() + _ECHO_SECONDS
        while self._running and all(failure.is_echo for failure in failures) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            failures += self._collect()
        return min(failures, key=lambda failure: (failure.is_echo, failure.time))

    def _wait(self, client: socket.socket, seconds: float) -> bool:
        """Sleep until a process ends or the time is up. Returns whether the client has cancelled the job."""
        ready = select.select([client.fileno(), self._endings], [], [], seconds)[0]
        if self._endings in ready:
            os.read(self._endings, 4096)
        return client.fileno() in ready

    def _stem(self, index: int) -> Path:
        return self._job.folder / f"process-{index}"

    def _collect(self) -> list[Failure]:
        failures = []
        for index in sorted(self._running):
            # WNOWAIT keeps the pid ours until exit, so that the final kill cannot reach a stranger.
            ended = os.waitid(os.P_PID, self._pids[index], os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if ended is None:
                continue
            self._running.remove(index)
            code = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
            if (report := self._stem(index).with_suffix(".failure")).exists():
                failures.append(Failure.model_validate_json(report.read_text()))
            elif code != 0 or not self._stem(index).with_suffix(".value").exists():
                name, message = self._job.processes[index].name, _ending(code)
                failures.append(
                    Failure(cause="exit", processes=(name,), message=message, detail=self._tail(index), exit_code=code)
                )
        return failures

    def _pause_reason(self) -> str | None:
        for marker in self._job.folder.glob("*.pause"):
            with contextlib.suppress(FileNotFoundError):
                return marker.read_text()
        return None

    def _news(self) -> str | None:
        file = self._job.folder / process.NEWS
        return file.read_text() if file.exists() else None

    def _stuck(self, message: str, classes: tuple[str, ...] = ()) -> Outcome:
        stuck = {self._job.processes[index].name: index for index in sorted(self._running)}
        for index in stuck.values():
            os.kill(self._pids[index], process.DUMP_STACKS)
        time.sleep(0.3)
        detail = "\n".join(f"--- {name} ---\n{self._tail(index)}" for name, index in stuck.items())
        return Outcome(
            failure=Failure(
                cause="hang", processes=tuple(stuck), message=message, detail=detail, classes=classes, time=time.time()
            )
        )

    def _tail(self, index: int) -> str:
        log = self._stem(index).with_suffix(".log")
        return log.read_bytes()[-12_000:].decode(errors="replace") if log.exists() else ""


def _ending(code: int) -> str:
    if code < 0:
        return f"killed by signal {-code} ({signal.strsignal(-code)})"
    return "had no room to write its result" if code == process.UNREPORTED else f"exited with status {code}"
