"""The files of a `deepspeed` package."""

import os
from pathlib import Path

NATIVE = (".cpp", ".cu", ".h", ".cuh", ".hpp", ".cc", ".c")
_NEVER_READ = (".pyc", ".md")


def read(package: Path) -> dict[str, bytes]:
    """By their paths inside it. A checkout reaches its native sources through links."""
    files = (Path(folder, name) for folder, _, names in os.walk(package, followlinks=True) for name in names)
    wanted = (file for file in files if file.suffix not in _NEVER_READ and file.is_file())
    return {str(file.relative_to(package)): file.read_bytes() for file in wanted}
