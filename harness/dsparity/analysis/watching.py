"""Runs a user's command with every Python in it watched, and follows what its ranks tell."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from dsparity.schemas.errors import UsageError
from dsparity.storage.files import cache_dir
from dsparity.watcher import events, joining
from dsparity.watcher.events import Event, Remark
from dsparity.watcher.naming import known_defects
from dsparity.watcher.report import Report

_POLL_SECONDS = 0.25
#: What a scheduler or a user may send, to end a job or to have it save.
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run(command: Sequence[str], every: int, stops: bool, show: Callable[[str], object]) -> Report:
    report = Report(known_defects)

    def add(event: Event) -> None:
        for line in report.add(event):
            show(line)

    # In the cache, since a home folder is what a cluster's nodes are likeliest to share.
    with tempfile.TemporaryDirectory(dir=cache_dir("watch"), ignore_cleanup_errors=True) as name:
        folder, read = _prepared(Path(name), every, stops), dict[Path, int]()
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        try:
            job = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, close_fds=False)
        except OSError as error:
            raise UsageError(f"cannot run {command[0]}: {error.strerror}") from error
        with _passing_signals_to(job):
            while job.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(_POLL_SECONDS)
                for event in _news(folder, read):
                    add(event)
    if job.returncode and not (stops and report.findings):
        ending = f"exited with {job.returncode}" if job.returncode > 0 else f"was ended by signal {-job.returncode}"
        add(Remark("error", f"the job {ending}"))
    return report


def _prepared(folder: Path, every: int, stops: bool) -> Path:
    """It offers this package and nothing else of this environment."""
    if os.pathsep in str(folder):
        raise UsageError(
            f"PYTHONPATH cannot hold {folder}: set DSPARITY_CACHE to a folder with no `{os.pathsep}` in it"
        )
    package = Path(__file__).parents[1]
    (folder / package.name).symlink_to(package)
    shutil.copy(package / "watcher" / "sitecustomize.py", folder)
    (folder / joining.SETTINGS).write_text(json.dumps({"every": every, "stops": stops}))
    (folder / joining.EVENTS).mkdir()
    return folder


def _news(folder: Path, read: dict[Path, int]) -> Iterator[Event]:
    """`read` is how far each process's file has been read. A line may still be half written."""
    for file in sorted((folder / joining.EVENTS).glob("*")):
        with file.open("rb") as stream:
            stream.seek(read.get(file, 0))
            lines, end, _ = stream.read().rpartition(b"\n")
        read[file] = read.get(file, 0) + len(lines + end)
        yield from map(events.decoded, lines.splitlines())


@contextlib.contextmanager
def _passing_signals_to(job: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, _frame: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():  # a terminal sends that to the job as well
            job.send_signal(number)

    heeded = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    previous = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
