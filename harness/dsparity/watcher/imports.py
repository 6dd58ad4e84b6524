"""Acts on a module as soon as the job has imported it."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """At once, if it has been imported already."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    """Asks the other finders. It stays until the module has run, since libraries also look without importing."""

    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name, self._action, self._is_finding = name, action, False

    def find_spec(self, name: str, _path: Any = None, _target: Any = None, /) -> importlib.machinery.ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if self in sys.meta_path and module.__name__ == name:
                    sys.meta_path.remove(self)
                    self._action(module)

            vars(spec.loader)["exec_module"] = execute_and_act
        return spec
