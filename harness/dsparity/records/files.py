"""Where the cache is, and how a file is written so that a reader never sees half of it."""

import os
import uuid
from pathlib import Path

import platformdirs

from dsparity.records.errors import UsageError


def cache_dir(part: str) -> Path:
    """One folder of the cache, made if need be."""
    root = Path(os.environ.get("DSPARITY_CACHE") or platformdirs.user_cache_dir("dsparity")).absolute()
    try:
        (root / part).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot use {root} as the cache ({error.strerror}); set DSPARITY_CACHE") from error
    return root / part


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
