"""The lines of the pinned release that each scenario runs.

Run by itself, it writes the map that `compare` picks by and prunes the standard suite. It prints how much of ZeRO
they cover. With `--new` it only adds the scenarios that the map lacks.
"""

import ast
import json
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import typer

from dsparity.catalogue.families import REDUNDANT
from dsparity.catalogue.reach import OF_SCENARIOS, ReachMap, shipped
from dsparity.runner import scheduling
from dsparity.runner.launcher import Target, open_launcher, open_target
from dsparity.runner.measure import lines_of_import, measure
from dsparity.schemas import lines
from dsparity.schemas.lines import Lines
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.selection import select
from dsparity.storage.files import cache_dir, write_whole
from dsparity.versions import specs, statements
from dsparity.versions.statements import Statement
from dsparity.versions.tree import Tree
from trials.pruning import Reach, redundant

AREAS = ("runtime/zero/", "runtime/engine.py", "runtime/bf16_optimizer.py", "runtime/fp16/", "sequence/")
_OUT_OF_REACH = Path(__file__).with_name("out_of_reach.toml")


def of_suite(target: Target, is_wanted: Callable[[Scenario], bool]) -> list[Reach]:
    """Of those that run without CUDA. Each is measured once, and cached."""

    def one(scenario: Scenario) -> Reach:
        file = cache_dir("lines") / target.tree.revision.digest[:16] / f"{scenario.fingerprint}.json"
        if not file.exists():
            ran: Lines = {}
            record = measure(scenario, target, timed=False, counted=False, lines=ran)
            print(f"{record.status} {record.id}, {record.seconds:.0f} s", flush=True)
            write_whole(file, json.dumps([record.model_dump(mode="json"), lines.stored(ran)]))
        kept, numbers = json.loads(file.read_bytes())
        ran = {name: set(own) for name, own in numbers.items()}
        return Reach(scenario, kept["status"], kept["seconds"], ran, tuple(kept["defects"]))

    scenarios = [one for one in select("full") if not one.cuda_only and is_wanted(one)]
    found = scheduling.side_by_side(one, scenarios, scheduling.job_count(target.launcher))
    return sorted(found, key=lambda reach: reach.scenario.id)


def is_fast(scenario: Scenario) -> bool:
    return scenario.quick or not scenario.workload.compiles


def files_of(package: Path) -> list[str]:
    return sorted(name for file in package.rglob("*.py") if (name := str(file.relative_to(package))).startswith(AREAS))


def sorted_statements(package: Path, ran: Lines) -> Iterator[tuple[str, Statement, str]]:
    """Each with its file, and `ran`, `missed`, or the reason for which CPU cannot reach it."""
    listed = tomllib.loads(_OUT_OF_REACH.read_text())
    for file in files_of(package):
        module = ast.parse((package / file).read_bytes())
        guards = dict(_guarded(module, listed["branches"]))
        for statement in statements.of_module(module):
            name = f"{file}:{statement.function}"
            reasons = (
                why for why, globs in listed["functions"].items() if any(fnmatchcase(name, one) for one in globs)
            )
            missed = "missed, and only raises" if isinstance(statement.node, ast.Raise) else "missed"
            is_missed = ran.get(file, set()).isdisjoint(statement.lines)
            yield file, statement, next(reasons, guards.get(statement.node, missed)) if is_missed else "ran"


def _guarded(module: ast.Module, conditions: dict[str, list[str]]) -> Iterator[tuple[ast.AST, str]]:
    """All that is under an `if` with a listed condition, alone or joined to others by `and`."""
    for node in (one for one in ast.walk(module) if isinstance(one, ast.If)):
        joined = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
        parts = {ast.unparse(one) for one in (getattr(node.test, "values", ()) if joined else [node.test])}
        for reason in (reason for reason, own in conditions.items() if parts.intersection(own)):
            yield from ((inner, reason) for one in node.body for inner in ast.walk(one))


def map_of(suite: list[Reach], tree: Tree) -> ReachMap:
    seconds = {one.scenario.id: round(one.seconds, 1) for one in suite}
    paths = {one.scenario.id: one.lines for one in suite}
    failing = tuple(one.scenario.id for one in suite if one.status in ("known", "fail"))
    return ReachMap.of(tree.revision.version, tree.package, seconds, paths).replace(failing=failing)


def main(jobs: int | None = None, new: bool = False) -> None:
    settings = Settings(jobs=jobs)
    with open_launcher(settings) as launcher, open_target(launcher, specs.resolve(None, None)) as target:
        ran = lines_of_import(launcher, target.tree)
        suite = of_suite(target, lambda one: not (new and one.id in shipped().seconds))
    if new:
        shipped().joined(map_of(suite, target.tree)).save(OF_SCENARIOS)
        return
    for reach in suite:
        lines.add(ran, reach.lines)
    map_of(suite, target.tree).save(OF_SCENARIOS)
    write_whole(REDUNDANT, "".join(f"{name}\n" for name in redundant(suite)))
    found = list(sorted_statements(target.tree.package, ran))
    missed = Counter(f"{file}:{one.function}" for file, one, sort in found if sort.startswith("missed"))
    print(*(f"{count:5} {name}" for name, count in missed.most_common()), "", sep="\n")
    print(*(f"{count:5} {sort}" for sort, count in Counter(sort for *_, sort in found).most_common()), "", sep="\n")
    for area in (*AREAS, AREAS):
        counts = Counter(sort.partition(",")[0] for file, _, sort in found if file.startswith(area))
        reachable = counts["ran"] + counts["missed"]
        print(f"{counts['ran']} of {reachable}, {counts['ran'] / reachable:.0%}: {'all' if area == AREAS else area}")


if __name__ == "__main__":
    typer.run(main)
