"""A warm parent: a process that has done the imports, and forks fresh processes for each job it is sent.

It has no threads and never touches CUDA, so forking it is safe.
"""

import contextlib
import gc
import os
import pkgutil
import select
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

from dsparity.processes import messages, process, sandbox
from dsparity.processes.job import SERVING, Failure, Job, Outcome, class_name
from dsparity.processes.supervisor import Supervisor
from dsparity.schemas.errors import HarnessError


def serve(listener: socket.socket, lifeline: int) -> None:
    """Take jobs until the file descriptor `lifeline` becomes readable, as a pipe does when its writer dies."""
    handlers: set[int] = set()
    try:
        while lifeline not in select.select([listener.fileno(), lifeline], [], [])[0]:
            with listener.accept()[0] as client:
                handlers.add(process.fork(lambda: _handle(client, listener), signal.SIGTERM))
            handlers = {pid for pid in handlers if os.waitpid(pid, os.WNOHANG)[0] == 0}
    finally:
        for pid in handlers:
            os.kill(pid, signal.SIGTERM)
        for pid in handlers:
            os.waitpid(pid, 0)


def branch(payload: dict[str, Any]) -> None:
    """A job's entry that imports more, and then serves as a warm parent itself for as long as its job lasts."""
    _warm_up(payload["entry"], payload["payload"])
    lifeline, _never_written = os.pipe()
    listener = messages.listen(Path(payload["address"]))
    with process.pause(SERVING):
        serve(listener, lifeline)


def _warm_up(entry: str, *arguments: Any) -> None:
    gc.disable()  # imports make little garbage, and looking for it takes a third of their time
    pkgutil.resolve_name(entry)(*arguments)
    gc.freeze()  # a collection in a child would otherwise copy every page of the parent's
    gc.enable()


def _handle(client: socket.socket, listener: socket.socket) -> None:
    listener.close()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with contextlib.suppress(ConnectionError, StopIteration):
        job = Job.model_validate(next(messages.receive(client)))
        messages.send(client, {"outcome": _run(job, client).model_dump(mode="json")})


def _run(job: Job, client: socket.socket) -> Outcome:
    if wanted := job.processes[0].sandbox:
        try:
            sandbox.enter(wanted, job.folder)
        except HarnessError as error:
            classes = (class_name(HarnessError),)
            return Outcome(failure=Failure(cause="exit", processes=("sandbox",), message=str(error), classes=classes))
    with process.owning_descendants(), Supervisor(job) as supervisor:
        return supervisor.watch(client, lambda note: messages.send(client, {"note": note}))


def main(entry: str, listener_fd: str, private: str, scratch: str) -> None:
    """Warm up by calling `entry`, serve until standard input closes, then remove the two folders."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with process.owning_descendants():
        _warm_up(entry)
        # Not before the imports, which fix where torch keeps its precompiled headers from one run to the next.
        tempfile.tempdir = os.environ["TMPDIR"] = private
        serve(socket.socket(fileno=int(listener_fd)), lifeline)
    for folder in (private, scratch):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # tearing down torch takes a second


if __name__ == "__main__":
    main(*sys.argv[1:])
