"""Progress on standard error: a bar on a terminal, and one line an item elsewhere."""

import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Column

from dsparity.report.terminal import console, printable


class Bar:
    def __init__(self, total: int | None) -> None:
        """`total` is None where the count is not known beforehand."""
        self._total, self._done = total, 0
        #: By thread, since scenarios may run side by side.
        self._items: dict[int, str] = {}
        self._latest = self._told = ""
        self._live = sys.stderr.isatty()
        self._progress = Progress(
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            *([TextColumn("and about"), TimeRemainingColumn(), TextColumn("more")] if total else []),
            TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
            console=console(stderr=True),
            transient=True,
            expand=True,
            speed_estimate_period=3600,
            refresh_per_second=2,  # it shares the cores with timed steps
            disable=not self._live,
        )
        self._task = self._progress.add_task("", total=total)

    def __enter__(self) -> Self:
        if self._live:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._progress.stop()

    def begin(self, item: str) -> None:
        self._items[threading.get_ident()] = self._latest = printable(item)
        self._progress.update(self._task, description=printable(item))

    def note(self, text: str) -> None:
        """What the current item is waiting for; "" when it goes on."""
        current = self._items.get(threading.get_ident(), self._latest)
        self._progress.update(self._task, description=f"{current}: {text}" if text else current)
        if text and not self._live:
            _say(f"{current}: {text}")

    def tell(self, line: str) -> None:
        """A result that should not wait for the report. It stays on a terminal too."""
        if line == self._told:
            return
        self._told = line
        if self._live:
            self._progress.console.print(printable(line), soft_wrap=True)
        else:
            _say(printable(line))

    def advance(self, line: str | None = None) -> None:
        self._done += 1
        if self._total is not None:  # a bisection cannot know how many commits it must step over
            self._total = max(self._total, self._done)
        self._progress.update(self._task, advance=1, total=self._total)
        if line and not self._live:
            _say(f"[{self._done}{'' if self._total is None else f'/{self._total}'}] {printable(line)}")


def each(items: Sequence[str], description: str) -> Iterator[str]:
    """Wrap a loop over items that are too quick to deserve a line each where there is no terminal."""
    with Bar(len(items)) as bar:
        for item in items:
            bar.begin(f"{description}: {item}")
            yield item
            bar.advance()


def _say(line: str) -> None:
    """In one write, so that two threads' lines do not mix."""
    print(f"{line}\n", end="", file=sys.stderr, flush=True)
