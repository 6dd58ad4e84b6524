"""Interpreters that differ from this one in some pinned packages. uv builds each once, in the cache."""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from dsparity.schemas.errors import UsageError
from dsparity.storage import cache, leases
from dsparity.storage.files import cache_dir, replacing

_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)==([0-9][\w.+!-]*)", re.ASCII)
#: They import one another, so each moves if a pin forces it to.
_COMPANIONS = ("transformers", "accelerate", "datasets")


def pins_of(spec: str) -> dict[str, str] | None:
    """By package. None for a spec that is not pins, such as `transformers==4.46.0,accelerate==1.6.0`."""
    if "==" not in spec or Path(spec).exists():
        return None
    matches = [_PIN.fullmatch(word) for word in spec.replace(",", " ").split()]
    pins = {str(canonicalize_name(match[1])): match[2] for match in matches if match}
    if len(pins) < len(matches):
        raise UsageError(
            f"{spec!r} is no list of pins: write each package once, as in transformers==4.46.0,peft==0.13.2"
        )
    return pins


def spec_of(pins: Mapping[str, str]) -> str:
    return ",".join(f"{name}=={version}" for name, version in pins.items())


def interpreter(pins: Mapping[str, str]) -> Path:
    """It has the pins and what they need of their own, and sees this environment's packages behind those."""
    installed = {str(canonicalize_name(one.name)): one.version for one in importlib.metadata.distributions()}
    key = f"{sys.prefix} {sys.version} {sorted(pins.items())} {sorted(installed.items())}"
    entry = cache_dir("environments") / hashlib.sha256(key.encode()).hexdigest()[:16]
    leases.share_with(interpreter, entry)  # which is as long as this process
    with cache.changing(entry):
        if not entry.exists():
            with replacing(entry) as partial:
                _build(partial, pins, installed)
    os.utime(entry)  # the cache goes by last use
    return entry / "bin" / "python"


def _build(folder: Path, pins: Mapping[str, str], installed: Mapping[str, str]) -> None:
    venv.create(folder, symlinks=True)
    wanted = [*spec_of(pins).split(","), *(name for name in _COMPANIONS if name in installed and name not in pins)]
    (folder / "wanted").write_text("\n".join(wanted))
    (folder / "kept").write_text("" if "torch" in pins else "torch")
    # uv keeps to the versions in its output file wherever they will do.
    (folder / "chosen").write_text("\n".join(f"{name}=={version}" for name, version in installed.items()))
    files = ["wanted", "--excludes", "kept", "--output-file", "chosen"]
    _uv(folder, pins, "compile", *files, "--no-header", "--no-annotate")
    chosen = dict(_PIN.findall((folder / "chosen").read_text()))
    if own := [f"{name}=={version}" for name, version in chosen.items() if installed.get(name) != version]:
        _uv(folder, pins, "install", "--no-deps", "--compile-bytecode", *own)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    (packages / "behind.pth").write_text("\n".join(site.getsitepackages()))


def _uv(folder: Path, pins: Mapping[str, str], *words: str) -> None:
    from dsparity.versions import index

    if importlib.util.find_spec("uv") is None:
        raise UsageError("pins need uv: pip install 'dsparity[hf]'")
    settings = index.pip_settings()  # which uv does not read
    names = {"index-url": "UV_DEFAULT_INDEX", "cert": "SSL_CERT_FILE", "proxy": "ALL_PROXY"}
    env = {variable: settings[key] for key, variable in names.items() if key in settings}
    command = [sys.executable, "-m", "uv", "pip", *words, "--python", str(folder / "bin" / "python"), "--no-build"]
    done = subprocess.run([*command, "--quiet"], cwd=folder, env=env | os.environ, capture_output=True, text=True)
    if done.returncode:
        raise UsageError(f"cannot install {spec_of(pins)}: {' '.join(done.stderr.split())[:600]}")


def deepspeed_of(python: Path) -> tuple[Path, str] | None:
    """The folder that holds the DeepSpeed which an interpreter has installed, and its version."""
    ask = (
        "import importlib.util as u, importlib.metadata as m; s = u.find_spec('deepspeed');"
        "s and print(m.version('deepspeed'), s.origin)"
    )
    try:
        done = subprocess.run([python, "-I", "-c", ask], capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise UsageError(f"{python} is neither a directory nor a Python that runs") from error
    version, _, origin = done.stdout.strip().partition(" ")
    return (Path(origin).parents[1], version) if origin else None
