"""Which lines of DeepSpeed a process runs, by coverage.py. It slows them, so no timed or metered launch has it."""

import contextlib
import json
import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

from dsparity.schemas import lines
from dsparity.schemas.lines import Lines
from dsparity.storage.files import write_whole


@contextlib.contextmanager
def recording(package: Path, folder: Path) -> Iterator[None]:
    """Leaves a file in the folder, even if the block raises."""
    import coverage

    monitors = sys.version_info >= (3, 12)  # which also sees the threads of CUDA's backward pass
    os.environ["COVERAGE_CORE"] = "sysmon" if monitors else "ctrace"
    root = package.resolve()
    tracer = coverage.Coverage(
        data_file=None,
        config_file=False,
        include=["*/deepspeed/*"],
        concurrency=None if monitors else ["greenlet", "thread"],
    )
    tracer.set_option("run:disable_warnings", ["already-imported", "no-data-collected", "trace-changed"])
    tracer.start()
    try:
        yield
    finally:
        tracer.stop()
        data = tracer.get_data()
        own = (file for file in data.measured_files() if Path(file).is_relative_to(root))
        found = {os.path.relpath(file, root): set(data.lines(file) or ()) for file in own}
        write_whole(folder / f"{uuid.uuid4().hex}.lines", json.dumps(lines.stored(found)))


def collected(folder: Path) -> Lines:
    """What all the processes that recorded there ran."""
    found: Lines = {}
    for file in folder.glob("*.lines"):
        lines.add(found, json.loads(file.read_bytes()))
    return found
