"""Reaches DeepSpeed's private names, wherever a version keeps them.

A feature's presence is decided elsewhere, by its public mark. So a private name that is missing has been renamed:
that is the harness's fault, and is reported as an `error`, never as a `skip` or a `fail`.
"""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from dsparity.schemas.errors import HarnessError


class Internals:
    """The private names that one module relies on: what it calls each thing, and where versions have kept it."""

    def __init__(self, owner: str, /, **places: str | tuple[str, ...]) -> None:
        self._owner = owner
        self._places = {name: (place,) if isinstance(place, str) else place for name, place in places.items()}

    def find(self, name: str) -> Any:
        """A module-level name, given as `module:attribute`."""
        return getattr(*self._locate(name))

    def replace(self, name: str, value: Any) -> None:
        """Give a module-level name another value, for the rest of this process."""
        setattr(*self._locate(name), value)

    def read(self, holder: Any, name: str) -> Any:
        """An attribute of one of DeepSpeed's objects, given as a dotted path."""
        for path in self._places[name]:
            value = holder
            for part in path.split("."):
                if not hasattr(value, part):
                    break
                value = getattr(value, part)
            else:
                return value
        raise self._moved(name)

    def operator(self, name: str) -> Any:
        """The default overload of an operator in `torch.ops`, given as `namespace.name`."""
        import torch

        return self.read(torch.ops, name).default

    def source(self, package: Path, name: str) -> str:
        """The text of a file, given by its path in DeepSpeed's package."""
        for path in self._places[name]:
            if (package / path).is_file():
                return (package / path).read_text()
        raise self._moved(name)

    def _locate(self, name: str) -> tuple[ModuleType, str]:
        for place in self._places[name]:
            module_name, _, attribute = place.partition(":")
            try:
                module = importlib.import_module(module_name)
            except ModuleNotFoundError as error:
                if not f"{module_name}.".startswith(f"{error.name}."):
                    raise
                continue
            if hasattr(module, attribute):
                return module, attribute
        raise self._moved(name)

    def _moved(self, name: str) -> HarnessError:
        tried = " or ".join(self._places[name])
        return HarnessError(f"DeepSpeed no longer has {tried}: add its new name for {name!r} to {self._owner}")
