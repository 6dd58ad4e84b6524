"""The objects that a native op is linked from. Each source is compiled once, for all ops and versions that share it."""

import contextlib
import math
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from dsparity.storage import cache, leases
from dsparity.storage.files import cache_dir, write_whole

#: What a source that includes torch takes on a core, until this machine has timed one.
_USUAL_SECONDS = 40.0


class Parts:
    def __init__(self, name: str, keys: Mapping[str, str]) -> None:
        """`keys` has, for each source, a hash of all that goes into its object."""
        self._name, self._pace = name, cache_dir("objects") / "seconds"
        self._kept = {
            source: cache_dir("objects") / f"{Path(source).stem}-{key}" / _object_name(Path(source))
            for source, key in keys.items()
        }
        self.has_cuda = any(source.endswith(".cu") for source in keys)

    def announcement(self) -> str:
        missing = sum(not cache.is_whole(kept) for kept in self._kept.values())
        seconds = _USUAL_SECONDS
        with contextlib.suppress(OSError, ValueError):
            seconds = float(self._pace.read_text())
        files = f"{missing} of {len(self._kept)} sources to compile"
        return f"building {self._name}: {files}, about {max(seconds * _rounds(missing), 1):.0f} s"

    @contextlib.contextmanager
    def gathered(self, folder: Path) -> Iterator[tuple[list[str], list[str]]]:
        """The sources to compile in the folder, and the objects that are there already. Keeps the new ones."""
        missing, objects = [], []
        for source, kept in self._kept.items():
            with leases.shared(kept.parent):
                if cache.is_whole(kept):
                    objects.append(str(shutil.copyfile(kept, folder / kept.name)))
                    os.utime(kept.parent)  # the cache goes by last use
                else:
                    missing.append(source)
        (nothing := folder / "nothing_to_compile.cpp").touch()  # torch wants a source
        started = time.monotonic()
        yield missing or [str(nothing)], objects
        for source in missing:
            kept = self._kept[source]
            if (made := folder / kept.name).exists():
                with cache.changing(kept.parent):
                    if not cache.is_whole(kept):
                        cache.keep_whole(kept, made.read_bytes())
        if missing:
            write_whole(self._pace, f"{(time.monotonic() - started) / _rounds(len(missing)):.1f}")


def _object_name(source: Path) -> str:
    """As torch names it."""
    return f"{source.stem}{'.cuda' if source.suffix == '.cu' else ''}.o"


def _rounds(sources: int) -> int:
    return math.ceil(sources / len(os.sched_getaffinity(0)))
