"""Where the cache is, how its files and results are read and written whole, and names fit for a compiler."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from dsparity.schemas.errors import UsageError

MOST_RESULT_BYTES = 16_000_000
_LONGEST_NAME = 255


def cache_dir(part: str) -> Path:
    """One folder of the cache, made if need be."""
    root = Path(os.environ.get("DSPARITY_CACHE") or platformdirs.user_cache_dir("dsparity")).absolute()
    try:
        (root / part).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot use {root} as the cache ({error.strerror}); set DSPARITY_CACHE") from error
    return root / part


def shell_safe(folder: Path, longest: int = 4096) -> Path:
    """The folder by a name that needs no quotes, which torch leaves out of its compiler's commands.

    That is a link which stays, since the name goes into the keys of compiled kernels.
    """
    if len(bytes(folder)) <= longest and not re.search(r"""[\s'"\\$&;|<>()`*?#]""", str(folder)):
        return folder
    links = Path(f"/tmp/dsparity-links-{os.getuid()}")  # not in TMPDIR, which may be the very folder
    link = links / hashlib.sha256(bytes(folder)).hexdigest()[:16]
    with contextlib.suppress(OSError):
        links.mkdir(mode=0o700, exist_ok=True)
        if links.lstat().st_uid == os.getuid():
            with contextlib.suppress(FileExistsError):
                link.symlink_to(folder)
                for dangling in (one for one in links.iterdir() if one != link and not one.exists()):
                    dangling.unlink(missing_ok=True)
            return link
    raise UsageError(f"{folder} needs a link with a simpler name, and none can be made in {links}")


def read_json(path: Path) -> Any:
    """A stored result. Raises `ValueError` for one that is damaged, or larger or deeper than any result is."""
    if path.stat().st_size > MOST_RESULT_BYTES:
        raise ValueError("it is larger than 16 MB")
    try:
        return json.loads(path.read_bytes())
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def file_name(scenario_id: str, ending: str) -> str:
    """An id with many traits can be too long for a file system. It is then cut, and ends in its digest."""
    if len(name := scenario_id.replace("/", ".") + ending) <= _LONGEST_NAME:
        return name
    tail = f"-{hashlib.sha256(scenario_id.encode()).hexdigest()[:12]}{ending}"
    return name[: _LONGEST_NAME - len(tail)] + tail


def write_whole(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode() if isinstance(content, str) else content
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
        path.write_bytes(data)
        return
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder that takes this one's place if the block ends well. The caller holds a lock on it."""
    partial = partial_of(folder)
    shutil.rmtree(partial, ignore_errors=True)  # after a run that was killed
    (fresh := partial / "fresh").mkdir(parents=True)
    try:
        yield fresh
        with contextlib.suppress(FileNotFoundError):
            folder.rename(partial / "stale")
        fresh.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def partial_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.partial")
