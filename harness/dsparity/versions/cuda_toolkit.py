"""Makes whatever nvcc a host has into a toolkit that DeepSpeed's ops can be built with."""

import contextlib
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils import cpp_extension

from dsparity.schemas.errors import Unequipped
from dsparity.storage.files import cache_dir
from dsparity.versions import toolchain


def complete() -> None:
    """A slim toolkit lacks cuBLAS, cuSPARSE, cuRAND and NCCL, which torch's wheels bring. Its own files go first."""
    with contextlib.suppress(Unequipped):
        nvcc = toolchain.require_nvcc(torch.version.cuda or "")
        cpp_extension.CUDA_HOME = str(home_of(nvcc) or cpp_extension.CUDA_HOME)
    wheels = [folder for root in sys.path for folder in sorted(Path(root, "nvidia").glob("*/"))]
    _append("CPLUS_INCLUDE_PATH", [folder / "include" for folder in wheels if (folder / "include").is_dir()])
    if libraries := [library for folder in wheels for library in sorted(folder.glob("lib/*.so.*"))]:
        _append("LIBRARY_PATH", [_unversioned(libraries)])


def home_of(nvcc: Path) -> Path | None:
    """torch takes the folder above nvcc's, which is wrong for a link or a wrapper script. nvcc itself knows."""
    plan = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True, check=False)
    top = re.search(r"^#\$ TOP=(.+)$", plan.stderr, re.MULTILINE)
    return Path(top[1]).resolve() if top and Path(top[1], "bin", "nvcc").exists() else None


def _unversioned(libraries: list[Path]) -> Path:
    """A folder that has them by the names that a linker asks for, which wheels leave out."""
    folder = cache_dir("links") / hashlib.sha256(repr(libraries).encode()).hexdigest()[:16]
    folder.mkdir(exist_ok=True)
    for library in libraries:
        with contextlib.suppress(FileExistsError):
            (folder / f"{library.name.partition('.so.')[0]}.so").symlink_to(library)
    return folder


def _append(variable: str, folders: list[Path]) -> None:
    if folders:
        os.environ[variable] = os.pathsep.join(filter(None, [os.environ.get(variable), *map(str, folders)]))
