"""Which lines of DeepSpeed a process runs. Tracing slows them, so no timed or metered launch has it."""

import contextlib
import json
import multiprocessing
import os
import re
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

from dsparity.schemas import lines
from dsparity.schemas.lines import Lines
from dsparity.storage.files import write_whole

if TYPE_CHECKING:
    import torch

#: In a command line.
_PYTHON = re.compile(r"\bpython[\d.]*['\" ]|\.py\b")


@contextlib.contextmanager
def recording(package: Path, folder: Path) -> Iterator[None]:
    """Leaves a file in the folder, even if the block raises."""
    root, ran, went_unseen = package.resolve(), Lines(), _watch_blind_spots()
    try:
        with _tracing(ran):
            yield
    finally:
        lines.add(ran, _scripted())
        own = Lines()
        for file, numbers in ((Path(name).resolve(), numbers) for name, numbers in ran.items()):
            lines.add(own, {str(file.relative_to(root)): numbers} if file.is_relative_to(root) else {})
        found = lines.stored(own)
        if went_unseen():
            found[lines.UNSEEN] = []
        write_whole(folder / f"{uuid.uuid4().hex}.lines", json.dumps(found))


if sys.version_info >= (3, 12):

    @contextlib.contextmanager
    def _tracing(ran: Lines) -> Iterator[None]:
        """Each function and each line is told of once, and then runs at its own speed."""
        monitoring, tool = sys.monitoring, sys.monitoring.COVERAGE_ID

        def enter(code: CodeType, _offset: int) -> object:
            if "/deepspeed/" in code.co_filename:
                monitoring.set_local_events(tool, code, monitoring.events.LINE)
            return monitoring.DISABLE

        def note(code: CodeType, line: int) -> object:
            ran.setdefault(code.co_filename, set()).add(line)
            return monitoring.DISABLE

        monitoring.use_tool_id(tool, "dsparity")
        monitoring.register_callback(tool, monitoring.events.PY_START, enter)
        monitoring.register_callback(tool, monitoring.events.LINE, note)
        monitoring.set_events(tool, monitoring.events.PY_START)
        try:
            yield
        finally:
            monitoring.register_callback(tool, monitoring.events.LINE, None)

else:

    @contextlib.contextmanager
    def _tracing(ran: Lines) -> Iterator[None]:
        import coverage

        tracer = coverage.Coverage(
            None, config_file=False, include=["*/deepspeed/*"], concurrency=["greenlet", "thread"]
        )
        tracer.set_option("run:disable_warnings", ["already-imported", "no-data-collected", "trace-changed"])
        try:
            with tracer.collect():
                yield
        finally:
            data = tracer.get_data()
            ran.update((file, set(data.lines(file) or ())) for file in data.measured_files())


def follow_backward(device: "torch.device") -> None:
    """Backward runs on a thread of torch's for each GPU. Python 3.11 traces it only if told to from inside."""
    import torch

    class Telling(torch.autograd.Function):
        @staticmethod
        def forward(_context: Any, _leaf: torch.Tensor) -> torch.Tensor:
            return torch.empty((), device=device)

        @staticmethod
        def backward(_context: Any, *_gradients: torch.Tensor) -> None:
            sys.settrace(sys.gettrace() or threading.gettrace())

    Telling.apply(torch.empty((), requires_grad=True)).backward(torch.empty((), device=device))


def collected(folder: Path) -> Lines:
    """What all the processes that recorded there ran."""
    found: Lines = {}
    for file in folder.glob("*.lines"):
        lines.add(found, json.loads(file.read_bytes()))
    return found


def _watch_blind_spots() -> Callable[[], bool]:
    """Gives a test of whether, since now, Dynamo has compiled anything or another Python has been started."""
    from dsparity.meters import compilation

    graphs, others = compilation.graphs(), []
    made = _processes_made()

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        starts = event in ("subprocess.Popen", "os.system", "os.posix_spawn")
        if event == "os.fork" or (starts and _PYTHON.search(str(arguments[:2]))):
            others.append(event)

    sys.addaudithook(hear)
    return lambda: bool(others) or compilation.graphs() > graphs or _processes_made() > made + 1


def _processes_made() -> int:
    """With the one that this makes. `multiprocessing` numbers them, and its spawning raises no audit event."""
    return int(re.findall(r"\d+", multiprocessing.Process().name)[-1])


def _scripted() -> Lines:
    """TorchScript runs these without Python."""
    from torch.jit._state import _jit_caching_layer

    found: Lines = {}
    for code in (function.__code__ for function in _jit_caching_layer):
        lines.add(found, {os.path.realpath(code.co_filename): (line for *_, line in code.co_lines() if line)})
    return found
