"""Which scenarios run each statement of the pinned DeepSpeed. `make coverage` writes the map."""

import functools
import lzma
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from dsparity.schemas.base import Data
from dsparity.schemas.lines import Lines
from dsparity.storage.files import write_whole
from dsparity.versions import statements
from dsparity.versions.statements import Statement

FILE = Path(__file__).with_name("reach.json.xz")


class ReachMap(Data):
    release: str
    #: By id, how long each scenario took, untimed.
    seconds: dict[str, float]
    #: Each is a set of scenarios, in hexadecimal, with a bit for each in the order of `seconds`.
    groups: tuple[str, ...]
    #: By file, function and `key_of` a statement, the group that runs it.
    functions: dict[str, dict[str, dict[str, int]]]

    @classmethod
    def of(cls, release: str, package: Path, seconds: Mapping[str, float], ran: Mapping[str, Lines]) -> Self:
        """`ran` has the lines of the package that each scenario ran."""
        runners: dict[str, dict[int, int]] = {}
        for bit, name in enumerate(seconds):
            for file, numbers in ran[name].items():
                own = runners.setdefault(file, {})
                own.update((number, own.get(number, 0) | 1 << bit) for number in numbers)
        sets: dict[tuple[str, str, str], int] = {}
        for file in sorted(name for name in runners if (package / name).is_file()):
            for statement in statements.of_source((package / file).read_bytes()):
                for number in runners[file].keys() & statement.lines:
                    place = file, statement.function, key_of(statement)
                    sets[place] = sets.get(place, 0) | runners[file][number]
        groups, functions = dict[int, int](), dict[str, dict[str, dict[str, int]]]()
        for (file, function, key), members in sets.items():
            if function != statements.AT_IMPORT:
                functions.setdefault(file, {}).setdefault(function, {})[key] = groups.setdefault(members, len(groups))
        written = tuple(f"{one:x}" for one in groups)
        return cls(release=release, seconds=dict(seconds), groups=written, functions=functions)

    def save(self) -> None:
        write_whole(FILE, lzma.compress(self.model_dump_json().encode()))


@functools.cache
def shipped() -> ReachMap:
    return ReachMap.model_validate_json(lzma.decompress(FILE.read_bytes()))


def key_of(statement: Statement) -> str:
    """The same in every release, and under every Python, for as long as the statement's own words are."""
    return f"{zlib.crc32(statement.words.encode()) & 0xFFFFF:x}"
