"""Sends what a script writes to a shadow folder, so that its real checkpoints and logs stay as they are."""

import builtins
import contextlib
import functools
import io
import os
import shutil
import sqlite3
import sys
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from huggingface_hub import constants

from dsparity.storage.files import cache_dir

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
#: A smaller file is copied to the shadow first, since it may be appended to.
_COPIED_BYTES = 2**24


class Diversion:
    """It lasts as long as the process. Other programs, and native code that opens files itself, get past it."""

    def __init__(self, folder: Path) -> None:
        self._shadow = folder / "shadow"
        (folder / "tmp").mkdir(exist_ok=True)
        tempfile.tempdir = os.environ["TMPDIR"] = str(folder / "tmp")
        # datasets maps its files natively, so they must be where it wrote them.
        datasets = os.environ.get("HF_DATASETS_CACHE") or Path(constants.HF_HOME, "datasets")
        ours = [cache_dir(part) for part in ("scratch", "ops", "inductor", "triton")]
        self._free = [os.path.realpath(str(one)) for one in (folder, *ours, datasets, "/proc")]
        #: The real paths that the script thinks it has deleted.
        self._gone: set[str] = set()
        self._thread = threading.local()

    def install(self) -> None:
        def opening(writes: Callable[..., bool], inner: Any) -> Any:
            return lambda file, *rest, **named: inner(
                self._written(file) if writes(*rest, **named) else self._read(file, named), *rest, **named
            )

        diverted = opening(lambda mode="r", *_, **__: bool(set(mode) & set("wax+")), io.open)
        builtins.open = io.open = vars(tarfile)["bltn_open"] = diverted
        vars(np.lib)["_datasource"]._file_openers._file_openers[None] = diverted
        os.open = opening(lambda flags, *_, **__: bool(flags & _WRITING), os.open)
        for name in ("stat", "lstat", "access", "listdir", "scandir", "chdir"):
            _wrap(os, name, lambda inner, path=".", *rest, **named: inner(self._read(path, named), *rest, **named))
        for name in ("remove", "unlink", "rmdir"):
            _wrap(os, name, self._remove)
        for name in ("rename", "replace"):
            _wrap(os, name, self._rename)
        for owner, name in ((os, "chmod"), (os, "truncate"), (os, "utime"), (sqlite3, "connect")):
            _wrap(owner, name, lambda inner, path, *rest, **named: inner(self._written(path), *rest, **named))
        _wrap(os, "mkdir", self._make_folder)
        _wrap(os, "link", lambda inner, old, new, **named: inner(self._written(old), self._written(new), **named))
        _wrap(os, "symlink", self._make_link)
        for owner, name in ((torch, "save"), (safetensors.torch, "serialize_file")):
            _wrap(owner, name, lambda inner, obj, f, *rest, **named: inner(obj, self._written(f), *rest, **named))
        sys.addaudithook(self._refuse_the_rest)

    def _twin(self, path: Any, folder_fd: int | None = None) -> str | None:
        """None for what is no path, or may be written where it is."""
        if (
            getattr(self._thread, "deciding", False)
            or not isinstance(path, str | bytes | os.PathLike)
            or path == ":memory:"
        ):
            return None
        with self._undiverted():
            start = "" if folder_fd is None else f"/proc/self/fd/{folder_fd}"
            real = os.path.realpath(Path(start, os.fsdecode(path)))
        device = real.startswith("/dev/") and not real.startswith("/dev/shm/")
        return None if device or any(_is_under(real, free) for free in self._free) else f"{self._shadow}{real}"

    def _is_real(self, twin: str) -> bool:
        """Whether the script should still see the real thing behind a twin."""
        real = twin.removeprefix(str(self._shadow))
        with self._undiverted():
            return os.path.lexists(real) and not any(_is_under(real, gone) for gone in self._gone)

    def _read(self, path: Any, named: dict[str, Any]) -> Any:
        """A folder that really exists is read where it is."""
        if (twin := self._twin(path, named.get("dir_fd"))) is None:
            return path
        with self._undiverted():
            changed = os.path.lexists(twin) and not Path(twin).is_dir()
        return path if self._is_real(twin) and not changed else twin

    def _written(self, path: Any) -> Any:
        if (twin := self._twin(path)) is None:
            return path
        keeps = self._is_real(twin)
        with self._undiverted():
            Path(twin).parent.mkdir(parents=True, exist_ok=True)
            if keeps and Path(os.fsdecode(path)).is_dir():
                Path(twin).mkdir(exist_ok=True)
            elif keeps and not os.path.lexists(twin) and os.lstat(path).st_size < _COPIED_BYTES:
                shutil.copyfile(path, twin)
        return twin

    def _make_folder(self, inner: Any, path: Any, *rest: Any, **named: Any) -> None:
        inner(self._written(path), *rest, **named)

    def _make_link(self, inner: Any, target: Any, path: Any, *rest: Any, **named: Any) -> None:
        inner(self._written(target) if Path(target).is_absolute() else target, self._written(path), *rest, **named)

    def _rename(self, inner: Any, old: Any, new: Any, **named: Any) -> None:
        twin = self._twin(old)
        inner(self._written(old), self._written(new), **named)
        self._gone |= {twin.removeprefix(str(self._shadow))} if twin else set()

    def _remove(self, inner: Any, path: Any, *, dir_fd: int | None = None) -> None:
        if (twin := self._twin(path, dir_fd)) is None:
            inner(path, dir_fd=dir_fd)
            return
        self._gone.add(twin.removeprefix(str(self._shadow)))
        with self._undiverted():
            shutil.rmtree(twin, ignore_errors=True)
            Path(twin).unlink(missing_ok=True)

    def _refuse_the_rest(self, event: str, arguments: tuple[Any, ...]) -> None:
        """For a library that took hold of `open` before it was diverted."""
        if event == "open" and arguments[2] & _WRITING and self._twin(arguments[0]):
            raise PermissionError(f"a check leaves {arguments[0]} alone, and cannot divert this way of writing it")

    @contextlib.contextmanager
    def _undiverted(self) -> Iterator[None]:
        was, self._thread.deciding = getattr(self._thread, "deciding", False), True
        try:
            yield
        finally:
            self._thread.deciding = was


def _is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    inner = getattr(owner, name)
    setattr(owner, name, functools.wraps(inner)(functools.partial(wrapper, inner)))
