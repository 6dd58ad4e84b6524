"""DeepSpeed's own distributed tests as scenarios. They are read from its checkout, and parsed here but not run."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsparity.catalogue import reach
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Probe, Scenario
from dsparity.versions import syntax

FAMILY = "upstream"
#: A test that takes longer is worth none of a comparison's budget.
SECONDS = 20.0

#: The folders and marks of tests that train nothing, or need a network, a cluster, a disk of their own or hours.
_LEFT_OUT = {"inference", "launcher", "autotuning", "elasticity", "monitor", "hybrid_engine", "rollout", "nvme", "aio"}
_LEFT_OUT |= {"nightly", "evaluation", "seq_inference", "stable_diffusion"}
#: The folder of the 1-bit optimizers' tests. They have no backend for another device, and crash there.
_OF_CUDA = "onebit"
#: Of one test, so many of its parametrised cases are run, each on ranks of its own.
_MOST_CASES = 3
_MOST_RANKS, _USUAL_RANKS = 4, 2


@dataclass(frozen=True)
class Test:
    #: Under the folder of tests.
    file: Path
    owner: ast.ClassDef
    function: ast.FunctionDef
    ranks: int
    #: The words of its own code, and of what its file imports from DeepSpeed.
    words: frozenset[str]

    @property
    def node(self) -> str:
        return f"{self.file}::{self.owner.name}::{self.function.name}"

    @property
    def name(self) -> str:
        """Without its path, so that it outlives a move."""
        return _slug(f"{self.owner.name.removeprefix('Test')} {self.function.name.removeprefix('test')}")

    @property
    def compiles(self) -> bool:
        return "compile" in self.node.lower() or "compile" in self.words

    @property
    def cases(self) -> int:
        marks = _marks("parametrize", self.function, self.owner)
        count = math.prod(len(getattr(mark.args[-1], "elts", ())) or _MOST_CASES for mark in marks if mark.args)
        return min(count, _MOST_CASES)


def scenarios(folder: Path) -> Iterator[tuple[Scenario, Test]]:
    """Those that ran only on the emulated GPU, when the map was made, ask for it."""
    tests = [test for file in sorted(folder.glob("unit/**/test_*.py")) for test in _tests(folder, file)]
    namesakes, emulated = Counter(test.name for test in tests), set(reach.shipped(reach.OF_TESTS).emulated)
    for test in tests:
        name = test.name if namesakes[test.name] == 1 else _slug(test.node.removeprefix("unit/").replace(".py", ""))
        for case in range(test.cases):
            arguments: dict[str, Any] = {"folder": str(folder), "node": test.node, "case": case, "cases": test.cases}
            scenario = Scenario(
                id=(own := f"{FAMILY}/{name}{f'-{case + 1}' if case else ''}"),
                description=f"DeepSpeed's test {test.node}",
                workload=Probe(name="upstream:OwnTest", arguments=arguments, compiles=test.compiles, has_steps=False),
                ranks=test.ranks,
                gpu_branches=own in emulated,
                cuda_only=_OF_CUDA in test.file.parts,
            )
            yield scenario, test


def has_run(record: Record) -> bool:
    """Whether the test came to its end and held its own checks, whatever the watch then found."""
    return bool(record.proofs)


def _tests(folder: Path, file: Path) -> Iterator[Test]:
    relative = file.relative_to(folder)
    try:
        module = syntax.parse(file.read_bytes() if _LEFT_OUT.isdisjoint(relative.parts) else "")
    except SyntaxError:
        return
    imports = [one for one in module.body if isinstance(one, ast.ImportFrom) and "deepspeed" in (one.module or "")]
    imported = {(one.module or "").rpartition(".")[2] for one in imports}
    classes = {one.name: one for one in module.body if isinstance(one, ast.ClassDef)}
    for owner in (one for name, one in classes.items() if name.startswith("Test")):
        functions = {one.name: one for one in owner.body if isinstance(one, ast.FunctionDef)}
        for function in (one for name, one in functions.items() if name.startswith("test")):
            is_left_out = _LEFT_OUT.intersection(getattr(one, "attr", "") for one in _decorators(function, owner))
            if not is_left_out and (ranks := _ranks(function, owner, classes)) and ranks <= _MOST_RANKS:
                yield Test(relative, owner, function, ranks, frozenset({*_words(function), *imported}))


def _ranks(function: ast.FunctionDef, owner: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> int | None:
    """As DeepSpeed's harness reads them: from a mark, or else from the class. None if it starts no ranks."""
    line = [owner]
    for one in line:
        line += [classes[base.id] for base in one.bases if isinstance(base, ast.Name) and base.id in classes]
    if not any("Distributed" in ast.unparse(base) for one in line for base in one.bases):
        return None
    stated = [mark.args[0] for mark in _marks("world_size", function) if mark.args]
    assignments = (one for own in line for one in own.body if isinstance(one, ast.Assign))
    stated += [one.value for one in assignments if ast.unparse(one.targets[0]) == "world_size"]
    sizes = [one.value for one in (ast.walk(stated[0]) if stated else ()) if isinstance(one, ast.Constant)]
    counts = [one for one in sizes if isinstance(one, int)] or [_USUAL_RANKS]
    return max((one for one in counts if one <= _MOST_RANKS), default=counts[0])


def _marks(name: str, *marked: ast.FunctionDef | ast.ClassDef) -> list[ast.Call]:
    return [one for one in _decorators(*marked) if isinstance(one, ast.Call) and getattr(one.func, "attr", "") == name]


def _decorators(*marked: ast.FunctionDef | ast.ClassDef) -> list[ast.expr]:
    return [one for own in marked for one in own.decorator_list]


def _words(function: ast.FunctionDef) -> Iterator[str]:
    for node in ast.walk(function):
        word = getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "value", None)
        if isinstance(word, str):
            yield word


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", re.sub(r"(?<=[A-Za-z0-9])(?=[A-Z][a-z])", "-", text).lower()).strip("-")
