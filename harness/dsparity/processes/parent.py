"""The caller's side of a warm parent."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from dsparity.processes import leftovers, messages
from dsparity.processes.job import SERVING, Failure, Job, Outcome, Process
from dsparity.schemas.base import Data
from dsparity.schemas.errors import HarnessError
from dsparity.storage.files import cache_dir

#: Told what a job is waiting for, such as a native build, and told "" when it goes on.
Notify = Callable[[str], None]

#: How failures name the process that becomes a branch.
IMPORT = "the import"


#: A warm parent that has died this often is not started again.
_MOST_STARTS = 5
_SECONDS_TO_START_AGAIN = 600.0


class ParentDied(HarnessError):
    """Its jobs died with it. It is started again, so they may be sent again."""


class WarmParent(Data):
    """Where a running warm parent is. Any process of this user's may send it jobs."""

    address: Path
    #: Holds the jobs' folders. It is on the cache's disk, since NVMe swap files and snapshots can be large.
    scratch: Path
    python: str = sys.executable

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        path = self.scratch / uuid.uuid4().hex[:12]
        path.mkdir()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    def run(self, processes: Sequence[Process], timeout: float, notify: Notify = lambda _: None) -> Outcome:
        with (
            self.folder() as folder,
            self.submit(Job(processes=tuple(processes), timeout=timeout, folder=folder)) as job,
        ):
            return self.outcome(job, notify)

    def submit(self, job: Job) -> socket.socket:
        """Start a job. It is cancelled when the returned connection closes."""
        try:
            connection = self._connect()
            messages.send(connection, job.model_dump(mode="json"))
        except OSError as error:
            raise self._died() from error
        return connection

    def outcome(self, connection: socket.socket, notify: Notify) -> Outcome:
        for event in self._events(connection):
            if isinstance(event, Outcome):
                return event
            notify(event)
        raise self._died()

    @contextlib.contextmanager
    def branch(self, entry: str, payload: JsonValue, timeout: float) -> Iterator["WarmParent | Failure"]:
        """A second warm parent, forked from this one, that has also called `entry`; or how that call failed."""
        branch = self.replace(address=self.address.with_name(uuid.uuid4().hex[:12]))
        request = {"entry": entry, "payload": payload, "address": str(branch.address)}
        process = Process(name=IMPORT, entry="dsparity.processes.server:branch", payload=request)

        def started(stack: contextlib.ExitStack) -> socket.socket | Failure:
            folder = stack.enter_context(self.folder())
            job = stack.enter_context(self.submit(Job(processes=(process,), timeout=timeout, folder=folder)))
            event = next((event for event in self._events(job) if event == SERVING or isinstance(event, Outcome)), None)
            if event is None:
                raise self._died()
            return event.failure if isinstance(event, Outcome) and event.failure else job

        with contextlib.ExitStack() as stack:
            try:
                first = started(stack)
            except ParentDied:
                first = started(stack)
            if isinstance(first, Failure):
                yield first
                return
            jobs = [first]

            def lasts() -> None:
                with contextlib.suppress(OSError):
                    jobs[-1].recv(1)  # its outcome, or the end of the connection

            def again() -> bool:
                job = started(stack)
                jobs.extend([] if isinstance(job, Failure) else [job])
                return jobs[-1] is job

            stack.callback(lambda: _hang_up(jobs[-1]))  # which also wakes the thread that waits on it
            with _kept_alive(branch.address, lasts, again):
                yield branch

    def _connect(self) -> socket.socket:
        """An address that is there but refuses is that of a parent which is being started again."""
        deadline = time.monotonic() + _SECONDS_TO_START_AGAIN
        while time.monotonic() < deadline:
            with contextlib.suppress(ConnectionRefusedError):
                return messages.connect(self.address)
            time.sleep(0.1)
        return messages.connect(self.address)

    def _events(self, connection: socket.socket) -> Iterator[str | Outcome]:
        with contextlib.suppress(ConnectionError):
            for message in messages.receive(connection):
                yield message["note"] if "note" in message else Outcome.model_validate(message["outcome"])

    def _died(self) -> ParentDied:
        log = self.address.with_name("parent.log")
        lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
        return ParentDied(f"the process that starts ranks has died: {lines[-1] if lines else 'it left no message'}")


@contextlib.contextmanager
def start(entry: str, env: Mapping[str, str], python: str | Path = sys.executable) -> Iterator[WarmParent]:
    """Start a warm parent that first calls `entry`. Jobs may be sent at once, and wait until it is warm.

    It ends its jobs and removes its folders when this process ends, however that happens.
    """
    with leftovers.temporary_folder() as private, leftovers.temporary_folder(cache_dir("scratch")) as scratch:
        parent = WarmParent(address=private / "parent", scratch=scratch, python=str(python))
        env = {**env, "PYTHONPATH": _with_this_package(env, private)} if python != sys.executable else env

        def started() -> subprocess.Popen[bytes]:
            with messages.listen(parent.address) as listener, (private / "parent.log").open("wb") as log:
                return subprocess.Popen(
                    [python, "-m", "dsparity.processes.server", entry, str(listener.fileno()), private, scratch],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[listener.fileno()],
                    cwd=private,
                    env=env,
                    start_new_session=True,  # Ctrl-C goes to the caller alone, which then ends things in order
                )

        def again() -> bool:
            """One that raised would only raise again."""
            killed = servers[-1].returncode < 0
            servers.extend([started()] if killed else [])
            return killed

        owner, servers = os.getpid(), [started()]
        try:
            with _kept_alive(parent.address, lambda: servers[-1].wait(), again):
                yield parent
        finally:
            if os.getpid() == owner:
                _stop(servers[-1])


@contextlib.contextmanager
def _kept_alive(address: Path, lasts: Callable[[], object], again: Callable[[], bool]) -> Iterator[None]:
    """Each time `lasts` returns inside the block, calls `again`. Where that gives False, the address is taken away."""
    owner, ended = os.getpid(), threading.Event()

    def keep() -> None:
        for starts in itertools.count(1):
            lasts()
            try:
                if ended.is_set() or starts == _MOST_STARTS or not again():
                    break
            except ParentDied:
                continue
            except OSError:
                break
        address.unlink(missing_ok=True)

    threading.Thread(target=keep, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        if os.getpid() == owner:
            address.unlink(missing_ok=True)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _with_this_package(env: Mapping[str, str], private: Path) -> str:
    """Another interpreter gets this dsparity, and nothing else of what is installed beside it."""
    (private / "packages").mkdir()
    (private / "packages" / "dsparity").symlink_to(Path(__file__).parents[1])
    return os.pathsep.join(filter(None, [str(private / "packages"), env.get("PYTHONPATH")]))


def _stop(server: subprocess.Popen[bytes]) -> None:
    assert server.stdin is not None
    server.stdin.close()
    try:
        server.wait(timeout=1)
    except subprocess.TimeoutExpired:  # still importing
        server.kill()
        server.wait()
