"""A trait is a named change to a training. Any set of traits that fit together makes one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from dsparity.records.models import Blocks
from dsparity.records.training import Optimizer, Training

#: Torch's optimizer needs no native build, so most traits are cheap to try on any release.
_BASE = Training(model=Blocks(), optimizer=Optimizer(source="torch"))


@dataclass(frozen=True)
class Trait:
    name: str
    about: str
    #: Laid over the training's fields: mappings merge, and tuples add up.
    change: Mapping[str, Any] = field(default_factory=dict)
    #: Traits of one axis exclude each other. By default a trait is its own axis.
    axis: str = ""
    #: Words that must all be met. `a|b` is met by either trait.
    needs: str = ""
    #: The traits that it is also tried with on its own, outside the covering array. Each entry is a scenario.
    alone: tuple[str, ...] = ()
    #: Why it is kept out of the covering array, where a skip or a known defect of its would hide other traits.
    apart: str = ""

    def fits(self, names: Collection[str]) -> bool:
        return all(any(name in names for name in word.split("|")) for word in self.needs.split())


def compose(traits: Collection[Trait]) -> Training:
    fields = _BASE.model_dump()
    for trait in sorted(traits, key=lambda trait: trait.name):
        fields = _overlay(fields, trait.change)
    return Training.model_validate(fields)


def _overlay(value: Any, change: Any) -> Any:
    if isinstance(value, Mapping) and isinstance(change, Mapping):
        return {**value, **{key: _overlay(value.get(key), part) for key, part in change.items()}}
    return value + change if isinstance(value, tuple) else change
