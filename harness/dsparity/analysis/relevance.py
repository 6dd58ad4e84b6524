"""How much each group of the map says about a change. A group is statements that the same scenarios run."""

import ast
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from dsparity.analysis.difference import Difference, is_of_training
from dsparity.catalogue import reach
from dsparity.catalogue.reach import ReachMap
from dsparity.versions.statements import Statement

#: Beside a changed statement, the worth of: the rest of its function; the functions that it calls; its file; all else.
BESIDE, _CALLED, _IN_ITS_FILE, _ELSEWHERE = 0.5, 1.0, 0.1, 0.03
#: A name that more functions have says nothing of which is called.
_MOST_NAMESAKES = 8


@dataclass(frozen=True)
class Relevance:
    #: By group. A scenario reaches the change if it is in one of the first, and the second tell such scenarios apart.
    direct: dict[int, float]
    around: dict[int, float]
    #: For each changed function, the scenarios that enter it.
    entering: list[int]
    #: Those that run each changed statement; or that enter its function, where the map has none of the statements.
    running: list[int]


def of(difference: Difference, known: ReachMap) -> Relevance:
    found = Relevance({}, {}, [], [])
    for file in sorted({*difference.files, *difference.users}):
        edited = [one for side in (difference.base, difference.head) for one in side.get(file, ())]
        functions = known.functions.get(file) or _moved(edited, _akin(file, known), known)
        changed = [*edited, *difference.users.get(file, ())]
        names = {one.function for one in changed} & functions.keys()
        for name in sorted(names):
            keys = {reach.key_of(one) for one in changed if one.function == name}
            _spread(found.direct, exact := {group for key, group in functions[name].items() if key in keys}, 1.0)
            _spread(found.direct, groups := set(functions[name].values()), BESIDE)
            found.entering.append(_union(known, groups))
            found.running.extend(map(known.members, sorted(exact)) if exact else found.entering[-1:])
        if file in difference.files and not any(one.function in functions for one in edited):
            _spread(found.direct, _groups(known, _akin(file, known)), BESIDE)
        _spread(found.around, _groups(known, [file] if names and file in known.functions else []), _IN_ITS_FILE)
    _spread(found.around, _called(difference, known), _CALLED)
    _spread(found.around, set(range(len(known.groups))), _ELSEWHERE)
    return found


def _spread(weights: dict[int, float], groups: set[int], whole: float) -> None:
    for group in groups:
        weights[group] = weights.get(group, 0.0) + whole / len(groups) ** 0.5


def _groups(known: ReachMap, files: Iterable[str]) -> set[int]:
    return {group for file in files for function in known.functions[file].values() for group in function.values()}


def _called(difference: Difference, known: ReachMap) -> set[int]:
    """By name, so that a call on an optimizer stands for that method of each kind of optimizer."""
    changed = (one for side in (difference.base, difference.head) for own in side.values() for one in own)
    calls = (node.func for one in changed for node in ast.walk(one.head) if isinstance(node, ast.Call))
    names = {getattr(one, "attr", None) or getattr(one, "id", None) for one in calls}
    functions = [(name.rpartition(".")[2], one) for own in known.functions.values() for name, one in own.items()]
    namesakes = Counter(name for name, _ in functions)
    called = (one for name, one in functions if name in names and namesakes[name] <= _MOST_NAMESAKES)
    return {group for one in called for group in one.values()}


def _akin(file: str, known: ReachMap) -> list[str]:
    """For a change in no function that the map has: its file, or else its folder, or the Python of the same name."""
    path = PurePosixPath(file)
    if file in known.functions:
        return [file]
    if path.suffix == ".py" and "op_builder" not in path.parts:
        return [one for one in known.functions if is_of_training(file) and PurePosixPath(one).parent == path.parent]
    names = {path.stem, *path.parts[2:-1]}
    return [other for other in known.functions if names & {PurePosixPath(other).stem, *PurePosixPath(other).parts}]


def _moved(edited: Iterable[Statement], files: Iterable[str], known: ReachMap) -> dict[str, dict[str, int]]:
    """For a file that the map lacks: each function there that alone has a changed statement, or its function's name."""
    there, found = [pair for file in files for pair in known.functions[file].items()], {}
    for one in edited:
        having = [own for _, own in there if reach.key_of(one) in own]
        if len(alike := [own for name, own in there if name == one.function] or having) == 1:
            found[one.function] = alike[0]
    return found


def _union(known: ReachMap, groups: set[int]) -> int:
    members = 0
    for group in groups:
        members |= known.members(group)
    return members
