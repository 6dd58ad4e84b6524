"""Whether this machine can build what DeepSpeed compiles at run time."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from dsparity.schemas.errors import Unequipped

NVCC_ADVICE = (
    "with a torch for CUDA 13 or later, pip install 'cuda-toolkit[nvcc,nvvm,crt,cccl]'; "
    "or set CUDA_HOME to a toolkit of torch's CUDA"
)


def require_compiler() -> list[str]:
    """The C++ compiler's command, as torch chooses it."""
    command = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(command[0]) is None:
        raise Unequipped(f"needs a C++ compiler, and {command[0]} was not found: install g++ (apt install g++)")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise Unequipped("needs Python's headers: install them (apt install python3-dev)")
    return command


def require_libaio() -> None:
    flags = [flag for name in ("CFLAGS", "LDFLAGS") for flag in shlex.split(os.environ.get(name, ""))]
    if not _links_libaio((*require_compiler(), *flags)):
        raise Unequipped("needs libaio and its headers: install them (apt install libaio-dev)")


def require_nvcc(torch_cuda: str = "") -> Path:
    """Of the CUDA compilers on this machine, the one that is closest to torch's CUDA."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    toolkits = [f"{home}/bin/nvcc"] if home else ["nvcc", *sorted(Path("/usr/local").glob("cuda*/bin/nvcc"))]
    wheels = [file for root in sys.path for file in Path(root, "nvidia").glob("*/bin/nvcc")]
    if not (found := [Path(one) for one in (shutil.which(str(one)) for one in (*toolkits, *wheels)) if one]):
        raise Unequipped(f"needs nvcc: {NVCC_ADVICE}")
    wanted = torch_cuda.split(".")[:2]
    return min(found, key=lambda nvcc: (release_of(nvcc)[:1] != wanted[:1], release_of(nvcc) != wanted))


@functools.cache
def release_of(nvcc: Path) -> list[str]:
    """Its major and minor number, or nothing if it does not say."""
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
    release = re.search(r"release (\d+)\.(\d+)", banner)
    return list(release.groups()) if release else []


def at_hand() -> Iterator[str]:
    for name, require in (("a C++ compiler", require_compiler), ("libaio", require_libaio), ("nvcc", require_nvcc)):
        with contextlib.suppress(Unequipped):
            require()
            yield name


@functools.cache
def _links_libaio(compiler: tuple[str, ...]) -> bool:
    program = "#include <libaio.h>\nint main() { return io_submit(0, 0, 0); }"
    command = [*compiler, "-x", "c++", "-", "-laio", "-o", os.devnull]
    return subprocess.run(command, input=program, text=True, capture_output=True, check=False).returncode == 0
