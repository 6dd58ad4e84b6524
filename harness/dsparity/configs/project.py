"""A team's own checks, kept in dsparity.toml, as the scenarios of the `project` family."""

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from dsparity.catalogue.draws import Draw
from dsparity.configs import models, reading
from dsparity.configs.setup import Setup
from dsparity.runner.launcher import Launcher, open_launcher
from dsparity.schemas.base import Data
from dsparity.schemas.errors import UsageError
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,79}")
_Table = TypeVar("_Table", bound=Data)


class _Entry(Data):
    config: str
    model: str | None = None
    full_size: bool = Field(default=False, strict=True)
    trust_remote_code: bool = Field(default=False, strict=True)
    ranks: int | None = Field(default=None, ge=1, le=4096, strict=True)
    loop: Literal["engine", "accelerate", "trainer"] | None = None
    training_args: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    unset: tuple[str, ...] = ()


def scenarios(file: Path) -> list[Scenario]:
    document = reading.read_toml(file)
    with contextlib.ExitStack() as stack, reading.naming(file):
        launcher = functools.cache(lambda: stack.enter_context(open_launcher(Settings(device="cpu"))))
        draws, found = _tables(document, "trainings", Draw), []
        entries = _tables(document, "checks", _Entry)
        if stray := next(iter(document), None):
            raise UsageError(f"`{stray}` is out of place: each check is a table, [checks.NAME]")
        if twice := draws.keys() & entries.keys():
            raise UsageError(f"{min(twice)!r} names both a check and a training")
        for name, draw in draws.items():
            with reading.naming(f"trainings.{name}"):
                found.append(draw.scenario(f"project/{name}").replace(quick=True))
        for name, entry in entries.items():
            with reading.naming(f"checks.{name}"):
                found.append(_scenario(name, entry, file.parent, launcher))
        return found


def _tables(document: dict[str, Any], section: str, kind: type[_Table]) -> dict[str, _Table]:
    """Takes the section out of the document."""
    checks = document.pop(section, {})
    if not isinstance(checks, dict) or not all(isinstance(one, dict) for one in checks.values()):
        raise UsageError(f"`{section}` is out of place: each {section[:-1]} is a table, [{section}.NAME]")
    entries = {}
    for name, fields in checks.items():
        if not _NAME.fullmatch(name):
            raise UsageError(f"a {section[:-1]}'s name has lower-case letters, digits and hyphens, unlike {name!r}")
        try:
            entries[name] = kind.model_validate(fields)
        except ValidationError as error:
            problem = error.errors()[-1]
            unknown = f"not one of {', '.join(kind.model_fields)}" if problem["type"] == "extra_forbidden" else None
            raise UsageError(f"`{section}.{name}.{problem['loc'][0]}`: {unknown or problem['msg'].lower()}") from error
    return entries


def _scenario(name: str, entry: _Entry, folder: Path, launcher: Callable[[], Launcher]) -> Scenario:
    choice = models.choose(entry.model, entry.full_size, entry.trust_remote_code)
    arguments = Path(entry.training_args) if entry.training_args else None
    overrides = entry.set | dict.fromkeys(entry.unset)
    setup = Setup(f"project/{name}", Path(entry.config), overrides, choice, entry.loop, arguments, folder)
    return setup.scenario(launcher, entry.ranks)
