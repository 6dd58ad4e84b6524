"""Says which folders are in use, so that one run never removes another's.

A lease is a lock on the file FOLDER.lease. The kernel ends it when its holder dies, so none is ever stale.
"""

import contextlib
import fcntl
import os
import weakref
from collections.abc import Iterator
from pathlib import Path

_SUFFIX = ".lease"


@contextlib.contextmanager
def shared(folder: Path) -> Iterator[None]:
    """Keep the folder, which need not exist yet, from being removed."""
    descriptor = _lock(folder, fcntl.LOCK_SH)
    try:
        yield
    finally:
        os.close(descriptor)


def share_with(owner: object, folder: Path) -> None:
    """Keep the folder for as long as `owner` lives."""
    weakref.finalize(owner, os.close, _lock(folder, fcntl.LOCK_SH))


@contextlib.contextmanager
def exclusive(folder: Path, *, wait: bool = False, removing: bool = False) -> Iterator[None]:
    """Have the folder alone, and leave no lease file. Without `wait`, raises BlockingIOError if it is in use.

    With `removing` the file stays unless the removal ends well, so that a later run ends one that was cut off.
    """
    descriptor = _lock(folder, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    try:
        yield
        removing = removing and folder.exists()
    finally:
        if not removing:
            file_of(folder).unlink(missing_ok=True)
        os.close(descriptor)


def leased(place: Path, pattern: str = "*") -> list[Path]:
    """The folders that have or had a lease. No other folder is ever ours to remove."""
    return [file.with_suffix("") for file in place.glob(pattern + _SUFFIX)]


def file_of(folder: Path) -> Path:
    return folder.with_name(folder.name + _SUFFIX)


def _lock(folder: Path, operation: int) -> int:
    while True:
        descriptor = os.open(file_of(folder), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, operation)
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), file_of(folder).stat()):
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)  # its last holder removed the file while we waited
