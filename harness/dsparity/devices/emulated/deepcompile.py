"""Builds DeepCompile's own C++ for the emulated device, against one header of ours in place of CUDA's and NCCL's."""

import functools
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from dsparity.processes.process import pause
from dsparity.storage.files import write_whole
from dsparity.versions import native_ops

_HEADER = Path(__file__).with_name("cuda_and_nccl.h")
_FOREIGN = re.compile(r"^#include <(.*(?:cuda|nccl).*)>", re.IGNORECASE | re.MULTILINE)
#: Names that several of its sources each keep for themselves.
_PRIVATE = re.compile(r"^(?:static )?at::cuda::CUDAStream (\w+)", re.MULTILINE)
_MOST_DOUBLINGS = 12


def install(package: Path) -> None:
    if builders := sys.modules.get("deepspeed.ops.op_builder.dc"):
        builders.DeepCompileBuilder.load = lambda builder, *_, **__: _build(package, tuple(builder.sources()))
    if profiler := sys.modules.get("deepspeed.compile.profilers.comm_profile"):
        # It would gather gigabytes to learn the links' speed, and here every size takes the same time.
        run = profiler.run_all_gather
        vars(profiler)["run_all_gather"] = lambda device, dtype, _: run(device, dtype, _MOST_DOUBLINGS, 0, 1)


@functools.cache
def _build(package: Path, names: tuple[str, ...]) -> Any:
    """As one source, since each of its own would spend most of its time on torch's headers."""
    sources, includes = [package / "ops" / name for name in names], package / "ops" / "csrc" / "includes"
    lines = [f'#include "{_HEADER.name}"', '#include "deepcompile.h"']
    for source in sources:
        private = sorted(set(_PRIVATE.findall(source.read_text())))
        lines += [f"#define {name} {name}_{source.stem}" for name in private]
        lines += [f'#include "{source.name}"', *(f"#undef {name}" for name in private)]
    texts = [file.read_text() for file in (*sources, includes / "deepcompile.h")]
    files = dict.fromkeys(_FOREIGN.findall("\n".join(texts)), "") | {
        _HEADER.name: _HEADER.read_text(),
        "all.cpp": "\n".join(lines),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            write_whole(Path(folder, name), text)
        options = {
            "extra_cflags": ["-O0", "-w", f"-fmacro-prefix-map={package}/ops/="],  # so that versions can share a build
            "extra_include_paths": [folder, str(includes), str(sources[0].parent)],
        }
        return native_ops.load(package, pause, "dc", [f"{folder}/all.cpp"], **options)
