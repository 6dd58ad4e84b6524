"""Temporary folders, and the clearing of whatever a run that was killed outright has left."""

import contextlib
import fcntl
import os
import shutil
import signal
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from dsparity.storage import leases
from dsparity.storage.files import shell_safe

_PREFIX = "dsparity-"
#: asv puts a socket two folders down, and a socket's address holds 107 bytes.
_LONGEST_PLACE = 58
_SHARED_MEMORY = Path("/dev/shm")
#: NCCL's buffers and multiprocessing's semaphores. Whoever makes one keeps it open until its name is removed.
_SEGMENTS = ("nccl-*", "sem.mp-*")


@contextlib.contextmanager
def temporary_folder(place: Path | None = None) -> Iterator[Path]:
    """A private folder that goes with the block or, if this process is killed, when the next one is made there."""
    place = place or shell_safe(Path(tempfile.gettempdir()), _LONGEST_PLACE)
    for earlier in leases.leased(place, f"{_PREFIX}{'[0-9a-f]' * 8}"):
        _clear(earlier)
    folder, owner = place / f"{_PREFIX}{uuid.uuid4().hex[:8]}", os.getpid()
    try:
        with leases.shared(folder):
            folder.mkdir(mode=0o700)
            yield folder
    finally:
        if os.getpid() == owner:
            _clear(folder)


def _clear(folder: Path) -> None:
    """Does nothing to a folder that is in use, or another user's."""
    with contextlib.suppress(OSError):
        lease = leases.file_of(folder).lstat()
        if lease.st_uid == os.getuid():
            with leases.exclusive(folder, removing=True):
                _end_processes_in(folder)
                _remove_segments(since=lease.st_mtime)
                shutil.rmtree(folder, ignore_errors=True)


def _end_processes_in(folder: Path) -> None:
    """Whatever a rank starts, such as a compiler, has its run's folder as TMPDIR."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("TMPDIR") == str(folder):
                process.kill()


def _remove_segments(since: float) -> None:
    for file in (file for pattern in _SEGMENTS for file in _SHARED_MEMORY.glob(pattern)):
        with contextlib.suppress(OSError):
            facts = file.lstat()
            if facts.st_uid == os.getuid() and facts.st_mtime >= since:
                descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
                try:
                    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO, the default, would end us
                    # The kernel refuses this while any process, in any container, has the file open or mapped.
                    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                    file.unlink()
                finally:
                    os.close(descriptor)
