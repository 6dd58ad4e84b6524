"""The inside of one forked process."""

import contextlib
import ctypes
import faulthandler
import json
import linecache
import os
import pkgutil
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType

import psutil

from dsparity.processes import deadlock
from dsparity.processes.job import RAISED_BY, Failure, Process, class_name
from dsparity.storage.files import write_whole

#: Makes a process write every thread's stack to its log.
DUMP_STACKS = signal.SIGUSR1

#: The exit status of a process that could not write down its result.
UNREPORTED = os.EX_IOERR

#: The file in a job's folder that holds what it last told.
NEWS = "news"

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_stem: Path | None = None


def die_with_parent(how: signal.Signals) -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, int(how))


@contextlib.contextmanager
def owning_descendants() -> Iterator[None]:
    """Nothing started in the block outlives it, not even a compiler that ninja has put in a group of its own."""
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans become our children
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with contextlib.suppress(ChildProcessError):  # none is left
            while True:
                if os.waitpid(-1, os.WNOHANG)[0] == 0:
                    for child in psutil.Process().children():
                        os.kill(child.pid, signal.SIGKILL)
                    os.wait()


def fork(body: Callable[[], object], on_orphan: signal.Signals) -> int:
    """Run `body` in a child that gets the signal `on_orphan` when this process dies."""
    parent = os.getpid()
    if pid := os.fork():
        return pid
    status = 1
    try:
        die_with_parent(on_orphan)
        if os.getppid() == parent:
            body()
            status = 0
    except SystemExit:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)


def run(process: Process, stem: Path) -> None:
    """Call the entry, leaving its output in `stem`.log and its result in `stem`.value or `stem`.failure."""
    global _stem
    _stem = stem
    os.setpgid(0, 0)  # so that a signal to its group, as libraries send, reaches none of ours
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    deadlock.hold_questions()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.chdir(stem.parent)
    os.environ.update(process.env)
    try:
        with stem.with_suffix(".log").open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        faulthandler.enable()
        faulthandler.register(DUMP_STACKS)
        value = pkgutil.resolve_name(process.entry)(process.payload)
        write_whole(stem.with_suffix(".value"), json.dumps(value))
    except BaseException as error:
        status = 1
        try:
            write_whole(stem.with_suffix(".failure"), _describe(process.name, error).model_dump_json())
        except (OSError, MemoryError):
            status = UNREPORTED
        _flush()
        # Leave at once: unwinding would close this rank's sockets, and its peers would report that instead.
        os._exit(status)


@contextlib.contextmanager
def pause(reason: str) -> Iterator[None]:
    """Stop the job's clock for work that is not the job's own, such as building a native op."""
    if _stem is None:
        yield
        return
    marker = _stem.with_name(f"{os.getpid()}.pause")
    write_whole(marker, reason)
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)


def tell(news: str) -> None:
    """Show the user how far the job has come."""
    if _stem is not None:
        write_whole(_stem.with_name(NEWS), news)


def wait_for_peers_alone() -> None:
    """From here on, the job ends early if all of its processes stand still in collectives."""
    if _stem is not None:
        deadlock.answer_at(_stem)


def _describe(name: str, error: BaseException) -> Failure:
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    frames = [found for link in chain for found in traceback.walk_tb(link.__traceback__)]
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in frames]
    innermost = {module.partition(".")[0]: (module, *found) for module, found in zip(modules, frames, strict=True)}
    modules += [note.removeprefix(RAISED_BY) for note in getattr(error, "__notes__", ()) if note.startswith(RAISED_BY)]
    exception = type(error).__name__
    text = _printable(" ".join(lines[:3]))[: 498 - len(exception)]
    return Failure(
        cause="exception",
        processes=(name,),
        message=f"{exception}: {text}",
        exception=exception,
        error=text,
        functions={
            package: f"{module}.{frame.f_code.co_qualname}" for package, (module, frame, _) in innermost.items()
        },
        places={package: _place(package, frame, line) for package, (_, frame, line) in innermost.items()},
        detail=_printable("".join(traceback.format_exception(error)))[-20_000:],
        classes=tuple(class_name(kind) for link in chain for kind in type(link).__mro__),
        packages=tuple({module.partition(".")[0] for module in modules}),
        time=time.time(),
    )


def _place(package: str, frame: FrameType, line: int) -> str:
    """The path starts at the package, so that it is the same on every machine."""
    file = frame.f_code.co_filename
    source = linecache.getline(file, line).strip()[:200]
    return _printable(f"{file[file.rfind(f'/{package}/') + 1 :]}:{line}{f': {source}' if source else ''}")


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
