"""Gives a process its own view of every file system, in which changes go to a scratch folder."""

import contextlib
import itertools
import os
import re
import signal
import struct
from collections.abc import Iterable
from pathlib import Path

from dsparity.processes import process
from dsparity.processes.sandbox import kernel
from dsparity.schemas.errors import HarnessError

SHARED_MEMORY = Path("/dev/shm")

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
#: These hold no one's data.
_OF_THE_KERNEL = (Path("/proc"), Path("/sys"), Path("/dev"))


def is_offered(scratch: Path) -> bool:
    """Tried in a child, since a namespace in which nothing may be mounted cannot be left again."""

    def attempt() -> None:
        try:
            (scratch / "real" / "old").mkdir(parents=True)
            _View(scratch).cover(scratch / "real", scratch / "real")
            (scratch / "real" / "old").rmdir()
            (scratch / "real" / "old").mkdir()  # needs extended attributes, which the cache's disk may lack
        except OSError:
            os._exit(1)

    return os.waitpid(process.fork(attempt, signal.SIGKILL), 0)[1] == 0


def enter(scratch: Path, writable: Iterable[Path]) -> None:
    """For this process, which must have one thread, and all that it starts. `writable` folders stay the real ones."""
    root = scratch / "root"
    view = _View(scratch)
    view.build(Path("/"), root)
    if SHARED_MEMORY.is_dir():
        view.cover(SHARED_MEMORY, root / SHARED_MEMORY.resolve().relative_to("/"), in_memory=True)
    for folder in writable:
        _mount(folder, root / folder.relative_to("/"), flags=_BIND)
    os.chroot(root)
    os.chdir("/")


class _View:
    """Making one moves the process into a mount namespace of its own."""

    def __init__(self, scratch: Path) -> None:
        _unshare()
        self._layers = (scratch / str(number) for number in itertools.count())
        # Only the machine's own root may rename a folder, or a file without copying it.
        is_root = Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
        self._options = "redirect_dir=on,metacopy=on" if is_root else "userxattr"
        lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
        escaped = (line.split()[4] for line in lines)
        points = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), one) for one in escaped)
        self._holding_mounts = {folder for point in points for folder in Path(os.fsdecode(point)).parents}

    def build(self, real: Path, seen: Path) -> None:
        """An overlay cannot reach across a mount, so a folder that holds one is made again, entry by entry."""
        if real.is_symlink():
            seen.symlink_to(real.readlink())
            return
        if not real.is_dir():
            seen.touch()
            _bind_read_only(real, seen)
            return
        seen.mkdir()
        if real in _OF_THE_KERNEL:
            _mount(real, seen, flags=_BIND | _RECURSIVE)
            return
        try:
            if real not in self._holding_mounts:
                self.cover(real, seen)
                return
            entries = list(real.iterdir())
        except OSError:  # it cannot be listed, or its kind of file system takes no overlay
            _bind_read_only(real, seen)
            return
        for entry in entries:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self.build(entry, seen / entry.name)

    def cover(self, real: Path, seen: Path, *, in_memory: bool = False) -> None:
        layer = next(self._layers)
        layer.mkdir()
        if in_memory:  # CUDA pins shared memory, and cannot pin a disk's pages
            _mount("tmpfs", layer, "tmpfs")
        for name in ("changes", "work"):
            (layer / name).mkdir()
        folders = {"lowerdir": real, "upperdir": layer / "changes", "workdir": layer / "work"}
        with contextlib.ExitStack() as stack:
            options = [self._options]
            for name, folder in folders.items():
                handle = os.open(folder, os.O_PATH)  # by handle, since a name may hold a comma or a colon
                stack.callback(os.close, handle)
                options.append(f"{name}=/proc/self/fd/{handle}")
            _mount("overlay", seen, "overlay", options=",".join(options))
        (layer / "work" / "work").chmod(0o700)  # or the scratch folder could not be removed


def _unshare() -> None:
    user, group = os.getuid(), os.getgid()
    try:
        kernel.call("unshare", _NEW_MOUNTS)
    except PermissionError:
        kernel.call("unshare", _NEW_USERS | _NEW_MOUNTS)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    _mount(None, Path("/"), flags=_PRIVATE | _RECURSIVE)


def _bind_read_only(real: Path, seen: Path) -> None:
    _mount(real, seen, flags=_BIND | _RECURSIVE)
    change = struct.pack("=4Q", _READ_ONLY, 0, 0, 0)
    try:
        kernel.call("syscall", _MOUNT_SETATTR, _AT_FDCWD, seen, _AT_RECURSIVE, change, len(change))
    except OSError as error:  # not as an `OSError`, which would be passed over and leave it writable
        raise HarnessError(f"cannot keep the script from writing to {real}: {error.strerror}") from error


def _mount(source: Path | str | None, seen: Path, kind: str | None = None, flags: int = 0, options: str = "") -> None:
    kernel.call("mount", source, seen, kind, flags, options)
