"""A copy of DeepSpeed in which each wait can be switched off, and says when it is reached. One build serves for all."""

import ast
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from dsparity.versions import specs, tree
from trials import PINNED

_PYTHON = ("runtime/zero/*.py", "compile/*.py", "compile/passes/*.py")
_NATIVE = ("ops/csrc/compile/*.cpp", "ops/csrc/includes/deepcompile.h")
_CALLS = {"wait", "wait_event", "wait_stream", "record_stream", "synchronize"}
_NATIVE_CALL = re.compile(r"[\w:.\[\]()>-]*(?:->block|\.record_stream|_synchronize)\(.*?\);")

_PYTHON_SWITCH = """
import builtins as _builtins, functools as _functools, pathlib as _pathlib

@_functools.cache
def _dropped(site):
    with open({reached}, "a") as file:
        print(site, file=file)
    return _pathlib.Path({switch}).read_text() == site

_builtins.dropped = _dropped
"""
_NATIVE_SWITCH = """
#include <fstream>
inline bool ask(const std::string& site) {{
    std::ofstream({reached}, std::ios::app) << site << std::endl;
    std::string chosen;
    std::ifstream({switch}) >> chosen;
    return chosen == site;
}}
#define DROPPED(site) [] {{ static bool is = ask(site); return is; }}()
"""


class Switchable:
    def __init__(self, folder: Path) -> None:
        root, self._switch, self._reached = folder / "tree", folder / "dropped", folder / "reached"
        shutil.rmtree(root, ignore_errors=True)
        package = shutil.copytree(specs.resolve(PINNED, None).root, root, symlinks=True) / "deepspeed"
        #: The statement at each `file:line`.
        self.sites: dict[str, str] = {}
        for file in (one for pattern in (*_PYTHON, *_NATIVE) for one in sorted(package.glob(pattern))):
            lines = file.read_text().split("\n")
            for number, call in _python(file) if file.suffix == ".py" else _native(lines):
                self.sites[site := f"{file.relative_to(package)}:{number}"] = call
                lines[number - 1] = lines[number - 1].replace(call, _guarded(site, call))
            file.write_text("\n".join(lines))
        paths = {"switch": json.dumps(str(self._switch)), "reached": json.dumps(str(self._reached))}
        first, header = package / "__init__.py", package / _NATIVE[-1]
        first.write_text(_PYTHON_SWITCH.format(**paths) + first.read_text())
        header.write_text(header.read_text().replace("#pragma once", "#pragma once" + _NATIVE_SWITCH.format(**paths)))
        self.tree = tree.of_directory(root)
        self.drop("")

    def drop(self, site: str) -> None:
        self._switch.write_text(site)
        self._reached.write_text("")

    def reached(self) -> set[str]:
        """Since the last `drop`."""
        return set(self._reached.read_text().split())


def _guarded(site: str, call: str) -> str:
    if call.endswith(";"):
        return f'if (!DROPPED("{site}")) {call}'
    # What it is called on is still evaluated, since that may take an event off a queue.
    return f'{call.rpartition(").")[0] + ")" if ".pop" in call else None} if dropped("{site}") else {call}'


def _python(file: Path) -> Iterator[tuple[int, str]]:
    source = file.read_text()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            is_wrapped = isinstance(call.func, ast.Call) and call.func.args  # for a profiler
            if getattr(call.func.args[0] if is_wrapped else call.func, "attr", "") in _CALLS:  # type: ignore[attr-defined]
                yield call.lineno, (ast.get_source_segment(source, call) or "").partition("\n")[0]


def _native(lines: list[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if found := _NATIVE_CALL.search(line.partition("//")[0]):
            yield number, found[0]
