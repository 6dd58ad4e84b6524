"""A stand-in for the root folder, which holds copies of some folders and links to all else."""

import contextlib
import os
import shutil
from collections import deque
from collections.abc import Iterable
from pathlib import Path

_MOST_ENTRIES, _MOST_BYTES = 20_000, 2**32
#: A folder that holds one of these is a tool's, large, and only read.
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "packed-refs")


def twin(root: Path, real: Path) -> Path:
    return root / Path(os.path.realpath(real)).relative_to("/")


def make(root: Path, wanted: Iterable[Path], beside: Iterable[Path]) -> None:
    """Copies the nearest folders and the smallest files, as far as there is room. `beside` are not copied."""
    folders, files = _survey([Path(os.path.realpath(one)) for one in wanted], set(beside))
    room, copied = min(shutil.disk_usage(root.parent).free // 4, _MOST_BYTES), set()
    for file, size in sorted(files.items(), key=lambda item: item[1]):
        if (room := room - size) >= 0:
            copied.add(file)
    for folder in sorted(folders):
        twin(root, folder).mkdir()
        for entry in _entries(folder):
            made = root / entry.relative_to("/")
            if entry in copied:
                shutil.copy2(entry, made)
            elif entry not in folders:
                made.symlink_to(twin(root, entry) if os.path.islink(entry) else entry)  # noqa: PTH114


def _survey(wanted: list[Path], beside: set[Path]) -> tuple[set[Path], dict[Path, int]]:
    """The folders to make, and the sizes of the files that may be copied. A link leads on to what it names."""
    folders: set[Path] = set()
    files: dict[Path, int] = {}
    pending, seen = deque(wanted), set(beside)
    while pending and len(seen) < _MOST_ENTRIES:
        path = Path(os.path.realpath(pending.popleft()))
        if path in seen or path.is_relative_to("/proc") or path.is_relative_to("/sys") or path.is_relative_to("/dev"):
            continue
        seen.add(path)
        folders.update(filter(os.path.isdir, path.parents))
        with contextlib.suppress(OSError):
            if path.is_file() and os.access(path, os.R_OK):
                files[path] = path.stat().st_size
            elif path.is_dir() and (path in wanted or not any((path / mark).exists() for mark in _MARKS)):
                entries = _entries(path)
                is_data_set = len(entries) > _MOST_ENTRIES // 4
                folders.update([path] if path in wanted or not is_data_set else [])
                pending += [] if is_data_set else entries
    return folders, files


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []
