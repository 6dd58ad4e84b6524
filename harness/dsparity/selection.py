"""The built-in scenarios together with a project's own, and the choice among them."""

import difflib
import functools
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

from dsparity.catalogue import crossings, upstream, workarounds
from dsparity.catalogue.families import FAMILIES, built_in
from dsparity.schemas.errors import UsageError
from dsparity.schemas.scenario import Scenario, Suite
from dsparity.versions import own_tests
from dsparity.versions.tree import Tree

PROJECT_FILE = Path("dsparity.toml")

#: From the smallest to the largest. Each holds the ones before it.
SUITES: tuple[Suite, ...] = get_args(Suite)


def catalogue() -> dict[str, Scenario]:
    """The built-in scenarios, and those of the project file if there is one."""
    file = _project_file()
    return built_in() | _of_project(file) if file else built_in()


def _project_file() -> Path | None:
    named = os.environ.get("DSPARITY_PROJECT")
    if not named and not PROJECT_FILE.is_file():
        return None
    file = Path(named or PROJECT_FILE).absolute()
    # asv and its benchmarks work in other folders, and must find the same file.
    os.environ["DSPARITY_PROJECT"] = str(file)
    return file


@functools.cache
def _of_project(file: Path) -> dict[str, Scenario]:
    from dsparity.configs import project  # slow to import, and most runs have no project file

    return {one.id: one for one in project.scenarios(file)}


def select(suite: str | None = None, globs: Sequence[str] = ()) -> list[Scenario]:
    """The scenarios of the suite that match any glob. Globs alone search the full suite; nothing means `quick`."""
    suite = suite or ("full" if globs else "quick")
    if suite not in SUITES:
        raise UsageError(f"there is no suite {suite!r}: choose {', '.join(SUITES)}")
    members = [one for one in catalogue().values() if SUITES.index(one.suite) <= SUITES.index(suite)]
    members += filter(None, map(_derived, globs))
    for glob in globs:
        if not any(fnmatchcase(one.id, glob) for one in members):
            raise UsageError(f"no scenario of the {suite} suite matches {glob!r}; {_hint(glob)}")
    return [one for one in members if not globs or any(fnmatchcase(one.id, glob) for glob in globs)]


def split(suite: str | None, globs: Sequence[str]) -> tuple[list[Scenario], list[str]]:
    """As `select`, with the globs set apart that are of DeepSpeed's own tests. Those are known once its tree is."""
    of_tests = [glob for glob in globs if glob.startswith(f"{upstream.FAMILY}/")]
    others = [glob for glob in globs if glob not in of_tests]
    return select(suite, others) if others or not of_tests else [], of_tests


def tests_of(tree: Tree, globs: Sequence[str]) -> list[Scenario]:
    folder = own_tests.folder_of(tree) if globs else None
    if globs and folder is None:
        raise UsageError(f"DeepSpeed {tree.revision.version} comes without its tests: name a git ref or a checkout")
    tests = [one for one, _ in upstream.scenarios(folder)] if folder else []
    if lacking := next((glob for glob in globs if not any(fnmatchcase(one.id, glob) for one in tests)), None):
        close = difflib.get_close_matches(lacking, [one.id for one in tests], n=1)
        raise UsageError(
            f"no test of this DeepSpeed's matches {lacking!r}{''.join(f'; did you mean {one!r}?' for one in close)}"
        )
    return [one for one in tests if any(fnmatchcase(one.id, glob) for glob in globs)]


def _derived(name: str) -> Scenario | None:
    """The one that `compare` gave this id, if it is such an id."""
    own, *defects = name.split(workarounds.WITHOUT)
    own, traits = crossings.parts(own)
    found = catalogue().get(own) if defects or traits else None
    if found and traits:
        found = crossings.crossed(found, traits)
    for defect in defects:
        found = found and workarounds.without(found, defect)
    return found


def _hint(glob: str) -> str:
    if any(fnmatchcase(name, glob) for name in catalogue()):
        return "the full suite has some"
    close = difflib.get_close_matches(glob, [*catalogue(), *(f"{family}/*" for family in FAMILIES)], n=1)
    return f"did you mean {close[0]!r}?" if close else "`dsparity list --suite full` shows them all"
