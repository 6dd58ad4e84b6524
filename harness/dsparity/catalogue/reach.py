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

#: One map is of the built-in scenarios, and one of DeepSpeed's own tests.
OF_SCENARIOS, OF_TESTS = (Path(__file__).with_name(f"{name}.json.xz") for name in ("reach", "upstream"))


class ReachMap(Data):
    release: str
    #: By id, how long each scenario took, untimed.
    seconds: dict[str, float]
    #: Each is a set of scenarios, in hexadecimal, with a bit for each in the order of `seconds`.
    groups: tuple[str, ...]
    #: By file, function and `key_of` a statement, the group that runs it.
    functions: dict[str, dict[str, dict[str, int]]]
    #: Those that fail, or have a known defect.
    failing: tuple[str, ...] = ()
    #: The tests that run on the emulated GPU, and not on the CPU.
    emulated: tuple[str, ...] = ()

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

    def joined(self, other: Self) -> Self:
        """With the other's scenarios after its own."""
        groups, functions = dict[tuple[int | None, int | None], int](), dict[str, dict[str, dict[str, int]]]()
        for file in self.functions | other.functions:
            sides = self.functions.get(file, {}), other.functions.get(file, {})
            for name in sides[0] | sides[1]:
                own, theirs = (side.get(name, {}) for side in sides)
                functions.setdefault(file, {})[name] = {
                    key: groups.setdefault((own.get(key), theirs.get(key)), len(groups)) for key in own | theirs
                }
        members = (self.members(own) | other.members(theirs) << len(self.seconds) for own, theirs in groups)
        written, seconds = tuple(f"{one:x}" for one in members), self.seconds | other.seconds
        return self.model_copy(
            update={
                "seconds": seconds,
                "groups": written,
                "functions": functions,
                "failing": self.failing + other.failing,
            }
        )

    def members(self, group: int | None) -> int:
        return 0 if group is None else int(self.groups[group], 16)

    def save(self, file: Path) -> None:
        write_whole(file, lzma.compress(self.model_dump_json().encode()))


@functools.cache
def shipped(file: Path = OF_SCENARIOS) -> ReachMap:
    return ReachMap.model_validate_json(lzma.decompress(file.read_bytes()))


@functools.cache
def with_tests() -> ReachMap:
    return shipped().joined(shipped(OF_TESTS))


def key_of(statement: Statement) -> str:
    """The same in every release, and under every Python, for as long as the statement's own words are."""
    return f"{zlib.crc32(statement.words.encode()) & 0xFFFFF:x}"
