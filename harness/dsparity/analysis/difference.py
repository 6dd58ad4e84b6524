"""What differs between the sources of two DeepSpeeds, statement by statement. Comments and layout do not count."""

import ast
import difflib
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dsparity.schemas.lines import Lines, LinesRun, Missed
from dsparity.versions import sources, statements
from dsparity.versions.statements import Statement

#: What a training on CPUs or NVIDIA's GPUs has no part in.
_NOT_TRAINING = (
    *("inference/", "launcher/", "autotuning/", "elasticity/", "monitor/", "profiling/", "model_implementations/"),
    *("module_inject/containers/", "ops/transformer/inference/", "ops/op_builder/", "accelerator/", "nvme/"),
    *("env_report.py", "git_version_info"),
)
#: A name that more statements use says nothing of what a change reaches.
_MOST_USERS = 100
_OF_GPUS = re.compile(r"stream|event|synchronize|pin_memory|non_blocking|cuda|nccl|overlap_comm", re.IGNORECASE)


@dataclass(frozen=True)
class Difference:
    #: By file: the base's statements that are gone or altered, and the head's that are new or altered. Beside a
    #: statement that only one side has, the other side has its neighbours in the same function.
    base: Mapping[str, list[Statement]]
    head: Mapping[str, list[Statement]]
    native: tuple[str, ...]
    #: By file, the head's statements that use a constant or a default whose definition has changed.
    users: Mapping[str, list[Statement]] = field(default_factory=dict)

    @classmethod
    def between(cls, base: Path, head: Path) -> "Difference":
        """Each is a `deepspeed` package."""
        before, after = sources.read(base), sources.read(head)
        changed = sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
        sides = {
            name: _changed(before.get(name, b""), after.get(name, b"")) for name in changed if name.endswith(".py")
        }
        old, new = ({name: found[side] for name, found in sides.items() if found[side]} for side in (0, 1))
        native = tuple(name for name in changed if name.endswith(sources.NATIVE))
        return cls(old, new, native, _users(_defined(old) & _defined(new), after))

    @functools.cached_property
    def training(self) -> dict[str, list[Statement]]:
        """The head's, in training code."""
        return {file: found for file, found in self.head.items() if is_of_training(file)}

    @property
    def files(self) -> list[str]:
        return sorted({*self.base, *self.head, *self.native})

    @property
    def first_lines(self) -> Lines:
        """Of the head's statements in training code."""
        return {file: {one.first for one in found} for file, found in self.training.items()}

    @functools.cached_property
    def is_for_gpus(self) -> bool:
        """Whether a good part of it is about streams, events or copies between devices."""
        words = [one.words for side in (self.base, self.head) for found in side.values() for one in found]
        return sum(bool(_OF_GPUS.search(one)) for one in words) > len(words) / 10

    @property
    def touches_imports(self) -> bool:
        return any(one.function == statements.AT_IMPORT for own in self.training.values() for one in own)

    def lines_run(self, ran: Lines) -> LinesRun:
        missed: dict[tuple[str, str], list[int]] = defaultdict(list)
        for file, touched in self.training.items():
            for statement in (one for one in touched if ran.get(file, set()).isdisjoint(one.lines)):
                missed[file, statement.function].append(statement.first)
        touched_count = sum(map(len, self.training.values()))
        return LinesRun(
            touched=touched_count,
            ran=touched_count - sum(map(len, missed.values())),
            missed=tuple(Missed(file=file, function=name, lines=tuple(own)) for (file, name), own in missed.items()),
            native=tuple(name for name in self.native if "inference" not in name),
        )


def _changed(before: bytes, after: bytes) -> tuple[list[Statement], list[Statement]]:
    sides = statements.of_source(before), statements.of_source(after)
    old, new = ([_meaning(one) for one in side] for side in sides)
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    found: tuple[dict[int, Statement], dict[int, Statement]] = {}, {}
    for kind, *ends in matcher.get_opcodes():
        spans = (slice(*ends[:2]), slice(*ends[2:]))
        for side in (0, 1) if kind != "equal" else ():
            own, functions = sides[side][spans[side]], {one.function for one in sides[1 - side][spans[1 - side]]}
            beside = sides[side][max(spans[side].start - 1, 0) : spans[side].stop + 1]
            lacking = functions - {one.function for one in own} - {statements.AT_IMPORT}
            found[side].update((one.first, one) for one in (*own, *(one for one in beside if one.function in lacking)))
    return [found[0][line] for line in sorted(found[0])], [found[1][line] for line in sorted(found[1])]


def is_of_training(file: str) -> bool:
    return not file.startswith(_NOT_TRAINING)


def _defined(side: Mapping[str, list[Statement]]) -> set[str]:
    """The names that are given a value on import."""
    nodes = (one.node for own in side.values() for one in own if one.function == statements.AT_IMPORT)
    targets = (getattr(one, "targets", None) or [getattr(one, "target", None)] for one in nodes)
    return {one.id for own in targets for one in own if isinstance(one, ast.Name)}


def _users(names: set[str], files: Mapping[str, bytes]) -> dict[str, list[Statement]]:
    using = [
        (file, one)
        for file, source in files.items()
        if file.endswith(".py") and any(name.encode() in source for name in names)
        for one in statements.of_source(source)
        if one.function != statements.AT_IMPORT and not names.isdisjoint(one.words.split())
    ]
    uses = Counter(name for _, one in using for name in names.intersection(one.words.split()))
    found = defaultdict[str, list[Statement]](list)
    for file, one in using:
        if any(0 < uses[word] <= _MOST_USERS for word in one.words.split()):
            found[file].append(one)
    return found


def _meaning(statement: Statement) -> str:
    """Its own text and its depth, which a statement that is moved into a block changes."""
    caught = [ast.dump(handler.type) for handler in getattr(statement.node, "handlers", ()) if handler.type]
    return f"{statement.function} {statement.node.col_offset} {ast.dump(statement.head)} {caught}"
