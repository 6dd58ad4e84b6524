"""A cache of DeepSpeed's native ops, keyed by what goes into the build and not by commit."""

import functools
import hashlib
import importlib.util
import os
import platform
import re
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from dsparity.schemas.errors import Incompatible
from dsparity.storage import cache, leases
from dsparity.storage.files import cache_dir
from dsparity.versions import toolchain
from dsparity.versions.native_parts import Parts

_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)

Pause = Callable[[str], AbstractContextManager[None]]

_torchs_load = cpp_extension.load


def install(package: Path, pause: Pause) -> None:
    """Route torch's extension builds through the cache."""
    cpp_extension.load = functools.partial(load, package, pause)


def load(package: Path, pause: Pause, name: str, sources: Sequence[str], **options: Any) -> Any:
    """Like torch's. `package` holds the sources, and `pause` stops the job's clock during a build."""
    options.pop("verbose", None)
    require_standard(options.get("extra_cflags") or (), Path(cpp_extension.include_paths()[0]))
    library = cache_dir("ops") / f"{name}-{build_key(package, sources, options)}" / f"{name}.so"
    with leases.shared(library.parent):
        if not cache.is_whole(library):
            parts = Parts(name, {source: _object_key(package, source, name, options) for source in sources})
            with pause(parts.announcement()), cache.changing(library.parent):
                if not cache.is_whole(library):
                    return _build(library, parts, functools.partial(_torchs_load, name), options)
        os.utime(library.parent)  # the cache goes by last use
        return _open(name, library, options.get("is_python_module", True))


def require_standard(flags: Sequence[str], torch_headers: Path) -> None:
    """A `-std` among DeepSpeed's flags overrides torch's own. Each is sound alone, so neither is at fault."""
    asked = re.findall(r"-std=c\+\+(\d+)", " ".join(flags))
    needed = re.search(r"#error C\+\+(\d+) or later", (torch_headers / "ATen" / "ATen.h").read_text())
    if asked and needed and int(asked[-1]) < int(needed[1]):
        raise Incompatible(
            f"this DeepSpeed builds its native ops as C++{asked[-1]}, and this torch needs C++{needed[1]}: "
            "use an older torch or a newer DeepSpeed"
        )


def _build(library: Path, parts: Parts, build: Callable[..., Any], options: dict[str, Any]) -> Any:
    """In a fresh folder, since torch waits for ever on the lock that a killed build leaves in one."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with parts.gathered(Path(folder)) as (sources, objects):
            changed = {
                "extra_cflags": [*(options.get("extra_cflags") or ()), "-g0"],  # the same code, sooner
                "extra_ldflags": [*objects, *(options.get("extra_ldflags") or ())],
                "with_cuda": parts.has_cuda or options.get("with_cuda"),
            }
            module = build(sources, build_directory=folder, **options | changed)
        cache.keep_whole(library, Path(folder, library.name).read_bytes())
    return module


def _object_key(package: Path, source: str, name: str, options: dict[str, Any]) -> str:
    """Ops share a source's object, unless it takes its name from the op."""
    include_dirs = [Path(folder) for folder in options.get("extra_include_paths") or ()]
    is_named = any(b"TORCH_EXTENSION_NAME" in text for text in _reachable([Path(source)], include_dirs, package))
    return build_key(package, [source], options | {"extra_ldflags": None, "name": is_named and name})


def _open(name: str, library: Path, is_python_module: bool) -> Any:
    if not is_python_module:
        torch.ops.load_library(str(library))
        return str(library)
    spec = importlib.util.spec_from_file_location(name, library)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build_key(package: Path, sources: Sequence[str], options: dict[str, Any]) -> str:
    """A hash of the sources, the headers that they reach, the flags, torch and the compiler."""
    include_dirs = [Path(folder) for folder in options.get("extra_include_paths") or ()]
    flags = repr(sorted((key, value) for key, value in options.items() if key != "extra_include_paths" and value))
    facts = [
        flags.replace(str(package), ""),
        torch.__version__,
        sysconfig.get_config_var("SOABI"),
        platform.libc_ver(),
        _compiler_identity(native="=native" in flags),
        [os.environ.get(name) for name in ("CFLAGS", "CXXFLAGS", "LDFLAGS", "TORCH_CUDA_ARCH_LIST")],
    ]
    if any(source.endswith(".cu") for source in sources) and torch.cuda.is_available():
        facts.append(torch.cuda.get_device_capability())
    digest = hashlib.sha256(repr(facts).encode())
    for content in sorted(_reachable(map(Path, sources), include_dirs, package)):
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:16]


def _reachable(sources: Iterable[Path], include_dirs: list[Path], package: Path) -> list[bytes]:
    """The contents of the sources, and of DeepSpeed's headers that they include, directly or not."""
    own_dirs = [folder for folder in include_dirs if folder.is_relative_to(package)]
    contents: dict[Path, bytes] = {}
    pending = list(sources)
    while pending:
        path = pending.pop().resolve()
        if path in contents or not path.is_file():
            continue
        contents[path] = path.read_bytes()
        for header in _INCLUDE.findall(contents[path]):
            pending += [folder / os.fsdecode(header) for folder in (path.parent, *own_dirs)]
    return list(contents.values())


@functools.cache
def _compiler_identity(native: bool) -> str:
    """The compiler's predefined macros: its version, and what `-march=native` means on this processor."""
    command = [*toolchain.require_compiler(), *(["-march=native"] if native else []), "-dM", "-E", "-x", "c++", "-"]
    macros = subprocess.run(command, input="", capture_output=True, text=True, check=False).stdout
    return "".join(sorted(macros.splitlines()))
