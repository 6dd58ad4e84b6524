"""The whole catalogue, and the choice of scenarios from it."""

import difflib
import functools
import importlib
import os
import pkgutil
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

from dsparity.records.errors import UsageError
from dsparity.records.scenario import Scenario, Suite

#: Listed first, in this order. Any other family follows by name.
_LEADING = ("zero", "offload", "autocast", "training", "compile", "ulysses", "autosp", "multimodal", "schedule")


def _families() -> tuple[str, ...]:
    modules = {one.name for one in pkgutil.iter_modules([str(Path(__file__).parent)])} - {"selection"}
    found = {name for name in modules if hasattr(importlib.import_module(f"dsparity.catalogue.{name}"), "QUICK")}
    return (*(name for name in _LEADING if name in found), *sorted(found - set(_LEADING)))


#: Each is a module here with `scenarios()`, and with `QUICK`, the ids that it gives the quick suite.
FAMILIES = _families()

PROJECT_FILE = Path("dsparity.toml")

#: From the smallest to the largest. Each holds the ones before it.
SUITES: tuple[Suite, ...] = get_args(Suite)


def catalogue() -> dict[str, Scenario]:
    """The built-in scenarios, and those of the project file if there is one."""
    file = _project_file()
    return _built_in() | _of_project(file) if file else _built_in()


@functools.cache
def _built_in() -> dict[str, Scenario]:
    families = [importlib.import_module(f"dsparity.catalogue.{family}") for family in FAMILIES]
    return {one.id: one.but(quick=one.id in family.QUICK) for family in families for one in family.scenarios()}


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
    # By name, as an entry is: reading configs and building models belong to a higher layer, and take time to import.
    return {one.id: one for one in pkgutil.resolve_name("dsparity.configs.project:scenarios")(file)}


def select(suite: str | None = None, globs: Sequence[str] = ()) -> list[Scenario]:
    """The scenarios of the suite that match any glob. Globs alone search the full suite; nothing means `quick`."""
    suite = suite or ("full" if globs else "quick")
    if suite not in SUITES:
        raise UsageError(f"there is no suite {suite!r}: choose {', '.join(SUITES)}")
    members = [one for one in catalogue().values() if SUITES.index(one.suite) <= SUITES.index(suite)]
    for glob in globs:
        if not any(fnmatchcase(one.id, glob) for one in members):
            raise UsageError(f"no scenario of the {suite} suite matches {glob!r}; {_hint(glob)}")
    return [one for one in members if not globs or any(fnmatchcase(one.id, glob) for glob in globs)]


def _hint(glob: str) -> str:
    if any(fnmatchcase(name, glob) for name in catalogue()):
        return "the full suite has some"
    close = difflib.get_close_matches(glob, [*catalogue(), *(f"{family}/*" for family in FAMILIES)], n=1)
    return f"did you mean {close[0]!r}?" if close else "`dsparity list --suite full` shows them all"
