"""Lines of DeepSpeed's source, and what became of those that a change touched."""

from collections.abc import Iterable, Mapping

from dsparity.schemas.base import Data

#: By the file's path inside the package.
Lines = dict[str, set[int]]
#: A key with no lines. It says that more may have run where no tracer sees it.
UNSEEN = "<unseen>"


def add(lines: Lines, more: Mapping[str, Iterable[int]]) -> None:
    for file, numbers in more.items():
        lines.setdefault(file, set()).update(numbers)


def count(lines: Lines) -> int:
    return sum(map(len, lines.values()))


def stored(lines: Lines) -> dict[str, list[int]]:
    return {file: sorted(numbers) for file, numbers in sorted(lines.items()) if numbers}


class Missed(Data):
    file: str
    function: str
    #: The first line of each statement, in the head.
    lines: tuple[int, ...]


class LinesRun(Data):
    """Of the statements of training code that a change adds, alters or takes something from."""

    touched: int
    ran: int
    missed: tuple[Missed, ...]
    #: The changed sources that are not Python, and so are not traced.
    native: tuple[str, ...] = ()
