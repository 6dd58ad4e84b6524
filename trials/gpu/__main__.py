"""Installs the kit, if there is one, and runs the parts. It needs nothing beyond Python and pip."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trials import CHECKOUT
from trials.gpu import KIT


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m trials.gpu")
    parser.add_argument("words", nargs="*", help="only these parts, such as meters, quick or quick-2")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is a rehearsal")
    parser.add_argument("--minutes", type=float, default=120)
    parser.add_argument("--archive", type=Path, default=Path("gpu-test.tar.gz"))
    asked = parser.parse_args()
    deadline = time.time() + 60 * asked.minutes
    # dsparity itself comes from the checkout, so that a mend needs no new kit.
    prepend("PYTHONPATH", CHECKOUT / "harness", CHECKOUT)
    if KIT.is_dir():
        install()
    os.environ |= {"DSPARITY_DEVICE": asked.device, "PYTHONUNBUFFERED": "1"}
    os.environ["ASV_PYTHONPATH"] = os.environ["PYTHONPATH"]  # asv hands its benchmarks no other
    arguments = [str(deadline), str(asked.archive.absolute()), *asked.words]
    os.execv(sys.executable, [sys.executable, "-m", "trials.gpu.parts", *arguments])


def install() -> None:
    """Beside the host's own packages, which stay as they are."""
    site = Path(tempfile.mkdtemp(prefix="gpu-kit-"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
    if subprocess.run([*pip, "--target", site, *KIT.glob("wheels/*.whl")], check=False).returncode:
        sys.exit(f"cannot install the kit: pack it with `make gpu-kit KIT_PYTHON=3.{sys.version_info.minor}`")
    os.environ["PYTHONPATH"] += f"{os.pathsep}{site}"
    os.environ["DSPARITY_RELEASES"] = str(KIT / "releases")
    prepend("PATH", site / "bin")
    prepend("CPATH", KIT / "libaio")
    for name in ("LIBRARY_PATH", "LD_LIBRARY_PATH"):
        prepend(name, KIT / "libaio")


def prepend(variable: str, *folders: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


if __name__ == "__main__":
    main()
