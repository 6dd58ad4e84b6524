"""How a process comes to be watched: by `dsparity watch`, which has put a folder on its path, or by its own call."""

import atexit
import json
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from dsparity.schemas.errors import UsageError
from dsparity.watcher import events
from dsparity.watcher.events import Event, Finding, Remark
from dsparity.watcher.imports import after_import
from dsparity.watcher.report import Report, shown

#: One step in so many is checked, after the first ones.
EVERY = 100
SETTINGS, EVENTS = "settings.json", "events"

_report: Report | None = None
_sinks: list[Callable[[Event], object]] = []


def under_command(folder: Path) -> None:
    """Each process adds its events to a file of its own, which the command reads."""

    def write(event: Event) -> None:
        with (folder / EVENTS / f"{socket.gethostname()}-{os.getpid()}").open("a") as file:
            file.write(events.encoded(event) + "\n")

    _begin(write, **json.loads((folder / SETTINGS).read_text()))


def watch(*, every: int = EVERY, stop: bool = False, json: str | os.PathLike[str] | None = None) -> Report:
    """Checks every engine that this process makes from now on. Call it on all ranks, before `deepspeed.initialize`.

    It checks the first steps, those after a load, and then one in `every`. Findings go to standard error at once, and
    with `stop` the first one raises. At exit, rank 0 prints the verdict and writes it to the file `json`.
    """
    global _report
    if not isinstance(every, int) or every < 1:
        raise UsageError(f"`every` is {every!r}: give a whole number of steps, from 1")
    if _report is None:
        from dsparity.watcher.naming import known_defects

        report, prints = Report(known_defects), not _sinks  # under the command, that does the printing

        def show(event: Event) -> None:
            # Every rank hears of what rank 0 has judged. The rest only their own rank knows.
            lines = report.add(event)
            is_own = isinstance(event, Finding) and event.rank == _rank()
            if prints and (_rank() == 0 or is_own or (isinstance(event, Remark) and event.kind == "error")):
                sys.stderr.write("".join(map(shown, lines)))

        _report = report
        _begin(show, every=every, stops=stop)
        atexit.register(_conclude, report, prints, Path(json).absolute() if json else None, os.getpid())
    return _report


def _begin(sink: Callable[[Event], object], *, every: int, stops: bool) -> None:
    def tell(event: Event) -> None:
        for one in _sinks:
            one(event)

    def start(_deepspeed: object) -> None:
        try:
            from dsparity.watcher.session import Session

            Session(tell, every=every, stops=stops).report_crashes()
        except Exception as error:  # the job must go on in a Python or with a torch that is too old for the watch
            tell(Remark("error", f"the watch cannot start: {type(error).__name__}: {error}. The job goes on unwatched"))

    _sinks.append(sink)
    if len(_sinks) == 1:
        after_import("deepspeed", start)


def _rank() -> int:
    return int(os.environ.get("RANK", 0))


def _conclude(report: Report, prints: bool, file: Path | None, process: int) -> None:
    if _rank() == 0 and os.getpid() == process:
        if prints:
            sys.stderr.write(shown(report.summary))
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(report.document(), indent=2) + "\n")
