"""How an entry of the cache is made, and how the cache is kept within its limit."""

import contextlib
import math
import os
import shutil
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from dsparity.schemas.errors import UsageError
from dsparity.storage import leases
from dsparity.storage.files import cache_dir, partial_of, replacing, write_whole

_DEFAULT_GIB = 5.0
_SECONDS_BETWEEN_TRIMS = 300.0

#: Entries that torch fills by itself, each kept or removed whole.
COMPILED = ("inductor", "triton")
_FOLDERS_OF_ENTRIES = ("trees", "ops", "objects", "repos", "environments", "paths", "sheets")
_ELF_HEADER = struct.Struct("=4s36xQ10xHH2x")


@contextlib.contextmanager
def changing(entry: Path, *, wait: bool = True) -> Iterator[None]:
    """One process at a time makes or repairs an entry. The kernel frees this lock when its holder dies."""
    with leases.shared(entry), FileLock(beside(entry, "lock"), blocking=wait):
        yield


def beside(entry: Path, kind: str) -> Path:
    return entry.with_name(f"{entry.name}.{kind}")


def keep_whole(file: Path, content: bytes) -> None:
    """An entry of one file, with a checksum. Call it inside `changing`."""
    with replacing(file.parent) as fresh:
        (fresh / file.name).write_bytes(content)
        beside(file.parent, "checksum").write_bytes(_checksum(content))


def is_whole(file: Path) -> bool:
    """Damaged native code would crash or compute wrongly, and DeepSpeed would be blamed."""
    try:
        return beside(file.parent, "checksum").read_bytes() == _checksum(file.read_bytes())
    except FileNotFoundError:
        return False


def _checksum(content: bytes) -> bytes:
    return b"%d %08x" % (len(content), zlib.crc32(content))


def limit() -> int:
    """In bytes."""
    given = os.environ.get("DSPARITY_CACHE_GIB") or _DEFAULT_GIB
    with contextlib.suppress(ValueError):
        if 0 <= (size := float(given) * 2**30) < math.inf:
            return int(size)
    raise UsageError(f"DSPARITY_CACHE_GIB is {given!r}: give the cache's limit in GiB, such as 5 or 0.5")


def tend() -> None:
    """Before a run, and each commit of it. Measuring a full cache takes seconds, so runs share one trim."""
    drop_cut_kernels()
    stamp, allowed = cache_dir("trees") / "trimmed", b"%d" % limit()
    with contextlib.suppress(OSError):
        if stamp.read_bytes() == allowed and 0 <= time.time() - stamp.stat().st_mtime < _SECONDS_BETWEEN_TRIMS:
            return
    trim()
    write_whole(stamp, allowed)


def trim() -> None:
    """Remove the entries that were last used longest ago, and that no run is using, until the rest fit the limit."""
    allowed = limit()
    entries = [entry for name in _FOLDERS_OF_ENTRIES for entry in leases.leased(cache_dir(name))]
    entries += [entry for name in COMPILED for entry in leases.leased(cache_dir("scratch").parent, name)]
    for entry in entries:
        if (partial := partial_of(entry)).exists():
            with contextlib.suppress(TimeoutError), changing(entry, wait=False):  # its maker was killed
                shutil.rmtree(partial, ignore_errors=True)
    found = sorted((*_use_and_size(entry), entry) for entry in entries)
    total = sum(size for _, size, _ in found)
    for _, size, entry in found:
        if total > allowed:
            with contextlib.suppress(OSError), leases.exclusive(entry, removing=True):
                _remove(entry)
                total -= size


def drop_cut_kernels() -> None:
    """Inductor links a kernel under its final name, so a kill can leave half of one, which it would load for ever."""
    folder = cache_dir("inductor")
    with contextlib.suppress(OSError):
        if cut := list(filter(_is_cut, folder.glob("*/*.so"))):
            with leases.exclusive(folder):  # otherwise another run may be writing it now
                for library in filter(_is_cut, cut):
                    library.unlink()


def _is_cut(library: Path) -> bool:
    """A linker writes the table of sections last, and the header says where it ends."""
    with library.open("rb") as file:
        magic, start, size, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size, b"\xff"))
    return magic != b"\x7fELF" or start + size * count > library.stat().st_size


def _use_and_size(entry: Path) -> tuple[float, int]:
    used, size = 0.0, 0
    for folder, _, files in os.walk(entry):
        for name in (".", *files):
            with contextlib.suppress(OSError):  # a run is changing it
                facts = os.lstat(f"{folder}/{name}")
                used, size = max(used, facts.st_mtime), size + facts.st_blocks * 512
    return used, size


def _remove(entry: Path) -> None:
    """By way of a rename, so that a kill never leaves half of an entry under its name."""
    partial = partial_of(entry)
    with contextlib.suppress(FileNotFoundError):
        entry.rename(partial)
    for kind in ("lock", "checksum"):
        beside(entry, kind).unlink(missing_ok=True)
    shutil.rmtree(partial, ignore_errors=True)
