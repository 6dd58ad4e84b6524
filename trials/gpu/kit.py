"""`make gpu-kit`: packs what a GPU host lacks if it has Python, torch, transformers, nvcc, g++ and git, and no network.

Usage: python -m trials.gpu.kit PYTHON_VERSION
"""

import importlib.metadata
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from packaging.requirements import Requirement

from dsparity.storage.files import cache_dir
from dsparity.versions import sdists, toolchain
from trials import CHECKOUT
from trials.gpu import KIT, RELEASES

_MOST_BYTES = 60_000_000
#: The host has the first three, and DeepSpeed has no wheel to download.
_NOT_DOWNLOADED = {"torch", "transformers", "numpy", "deepspeed"}
#: Each would bring one of those along, and needs nothing else that the kit or the host lacks.
_ALONE = {"scipy", "accelerate", "peft"}
_LOCK = CHECKOUT / "docker" / "requirements.lock"


def main(python: str) -> None:
    toolchain.require_libaio()
    shutil.rmtree(KIT, ignore_errors=True)
    _pack_wheels(KIT / "wheels", python)
    archives = sdists.fetch(cache_dir("sdists"))
    (KIT / "releases").mkdir()
    for version in RELEASES:
        shutil.copy(archives[version], KIT / "releases")
    _pack_libaio(KIT / "libaio")
    size = sum(file.stat().st_size for file in KIT.rglob("*") if file.is_file())
    print(f"{KIT}: {size / 1e6:.1f} MB, for Python {python}")
    if size > _MOST_BYTES:
        sys.exit(f"the kit is over {_MOST_BYTES / 1e6:.0f} MB")


def _pack_wheels(folder: Path, python: str) -> None:
    pip, common = [sys.executable, "-m", "pip", "--quiet"], ["--constraint", str(_LOCK)]
    subprocess.run([*pip, "wheel", *common, "--no-deps", "--wheel-dir", folder, CHECKOUT, "deepspeed"], check=True)
    needs = [
        Requirement(need) for name in ("dsparity", "deepspeed") for need in importlib.metadata.requires(name) or ()
    ]
    names = {need.name for need in needs if not need.marker} - _NOT_DOWNLOADED - _ALONE
    tags = ("manylinux_2_28", "manylinux_2_24", "manylinux_2_17", "manylinux2014")
    target = ["--python-version", python, *(f"--platform={tag}_{platform.machine()}" for tag in tags)]
    for wanted in (names, ["--no-deps", *_ALONE]):
        subprocess.run(
            [*pip, "download", *common, *target, "--only-binary=:all:", "--dest", folder, *wanted], check=True
        )


def _pack_libaio(folder: Path) -> None:
    """This machine's, under each name that a linker or a loader may ask for."""
    folder.mkdir()
    asked = subprocess.check_output([*toolchain.require_compiler(), "-print-file-name=libaio.so"], text=True)
    library = Path(asked.strip())
    for file in (Path("/usr/include/libaio.h"), *library.parent.glob("libaio.so*")):
        shutil.copy(file, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
