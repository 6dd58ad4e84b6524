"""Sends what a script writes to a shadow folder, so that its real checkpoints and logs stay as they are."""

import builtins
import contextlib
import functools
import io
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from dsparity.storage.files import cache_dir

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CACHES = ("XDG_CACHE_HOME", "HF_HOME", "HF_DATASETS_CACHE")
_stat = os.stat


class Diversion:
    """It lasts as long as the process. Other programs, and native code beyond torch's and safetensors', get past it."""

    def __init__(self, folder: Path) -> None:
        self._shadow = folder / "shadow"
        (folder / "tmp").mkdir(exist_ok=True)
        tempfile.tempdir = os.environ["TMPDIR"] = str(folder / "tmp")
        caches = [Path.home() / ".cache", *(os.environ[name] for name in _CACHES if os.environ.get(name))]
        self._free = [
            os.path.realpath(str(one)) for one in (folder, cache_dir("scratch").parent, "/dev", "/proc", *caches)
        ]

    def install(self) -> None:
        def opening(writes: Callable[..., bool], inner: Any) -> Any:
            return lambda file, *rest, **named: inner(
                self._written(file) if writes(*rest, **named) else self._read(file, named), *rest, **named
            )

        builtins.open = io.open = opening(lambda mode="r", *_, **__: bool(set(mode) & set("wax+")), io.open)
        os.open = opening(lambda flags, *_, **__: bool(flags & _WRITING), os.open)
        for name in ("stat", "listdir", "scandir"):
            _wrap(os, name, lambda inner, path=".", **named: inner(self._read(path, named), **named))
        for name in ("remove", "unlink", "rmdir"):
            _wrap(os, name, self._remove)
        for name in ("rename", "replace"):
            _wrap(os, name, lambda inner, old, new, **named: inner(self._written(old), self._written(new), **named))
        for name in ("chmod", "truncate", "utime"):
            _wrap(os, name, lambda inner, path, *rest, **named: inner(self._written(path), *rest, **named))
        _wrap(os, "mkdir", self._make_folder)
        _wrap(
            os,
            "symlink",
            lambda inner, target, path, *rest, **named: inner(target, self._written(path), *rest, **named),
        )
        _wrap(torch, "save", lambda inner, value, f, *rest, **named: inner(value, self._written(f), *rest, **named))
        _wrap(
            safetensors.torch,
            "serialize_file",
            lambda inner, tensors, file, *rest, **named: inner(tensors, self._written(file), *rest, **named),
        )

    def _twin(self, path: Any, folder_fd: int | None = None) -> str | None:
        """None for what is no path, or may be written where it is."""
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        start = "" if folder_fd is None else f"/proc/self/fd/{folder_fd}"
        real = os.path.realpath(os.path.join(start, os.fsdecode(path)))  # noqa: PTH118
        return None if any(f"{real}/".startswith(f"{free}/") for free in self._free) else f"{self._shadow}{real}"

    def _read(self, path: Any, named: dict[str, Any]) -> Any:
        """A folder that really exists is read where it is."""
        twin = self._twin(path, named.get("dir_fd"))
        if twin is None or not os.path.lexists(twin):
            return path
        return path if os.path.isdir(twin) and os.path.lexists(path) else twin  # noqa: PTH112

    def _written(self, path: Any) -> Any:
        if (twin := self._twin(path)) is None:
            return path
        Path(twin).parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(twin) and Path(path).is_file() and _stat(path).st_size < 2**24:  # to be appended to
            shutil.copyfile(path, twin)
        return twin

    def _make_folder(self, inner: Any, path: Any, *rest: Any, **named: Any) -> None:
        inner(path if os.path.lexists(path) else self._written(path), *rest, **named)

    def _remove(self, inner: Any, path: Any, *, dir_fd: int | None = None) -> None:
        if (twin := self._twin(path, dir_fd)) is None:
            inner(path, dir_fd=dir_fd)
            return
        with contextlib.suppress(OSError):
            inner(twin)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    inner = getattr(owner, name)
    setattr(owner, name, functools.wraps(inner)(functools.partial(wrapper, inner)))
