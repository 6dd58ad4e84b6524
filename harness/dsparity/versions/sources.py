"""The files of a package: DeepSpeed's, or this one's."""

import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

NATIVE = (".cpp", ".cu", ".h", ".cuh", ".hpp", ".cc", ".c")
_NEVER_READ = (".pyc", ".md")


def read(package: Path) -> dict[str, bytes]:
    """By their paths inside it. A checkout reaches its native sources through links."""
    files = (Path(folder, name) for folder, _, names in os.walk(package, followlinks=True) for name in names)
    wanted = (file for file in files if file.suffix not in _NEVER_READ and file.is_file())
    return {str(file.relative_to(package)): file.read_bytes() for file in wanted}


def digest(files: Mapping[str, bytes]) -> str:
    found = hashlib.sha256()
    for name in sorted(files):
        found.update(b"%b\0%b\0" % (name.encode(errors="replace"), files[name]))
    return found.hexdigest()[:24]


@functools.cache
def of_dsparity() -> str:
    """What dsparity works out and keeps in the cache holds only for the code that worked it out."""
    return digest(read(Path(__file__).parents[1]))
