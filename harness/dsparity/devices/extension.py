"""Builds and opens `native/`: the parts of a device, and of watching one, that torch takes only from C++."""

import functools
from pathlib import Path
from typing import Any

from dsparity.processes.process import pause
from dsparity.versions import native_ops

_SOURCES = Path(__file__).with_name("native")


@functools.cache
def load() -> Any:
    sources = [str(_SOURCES / "module.cpp")]
    # torch is built with NDEBUG, and its `RecordFunction` has other members without.
    return native_ops.load(_SOURCES, pause, "dsparity_device", sources, extra_cflags=["-O1", "-DNDEBUG"])
