"""What a training must have to meet a defect."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from pydantic import Field

from dsparity.defects.pattern import Pattern
from dsparity.defects.releases import Release
from dsparity.schemas.base import Data

Device = Literal["cpu", "emulated", "cuda"]
Value = bool | int | float | str


class Bounds(Data):
    """Of a setting's value. Both ends are left out."""

    above: float | None = None
    below: float | None = None
    other_than: tuple[Value, ...] = ()

    def admit(self, value: Any) -> bool:
        is_number = isinstance(value, int | float)
        return (
            value not in self.other_than
            and (self.above is None or (is_number and value > self.above))
            and (self.below is None or (is_number and value < self.below))
        )


class Trigger(Data):
    #: By dotted key of DeepSpeed's config: a value, a list of the values that count, or bounds. All must hold.
    config: dict[str, Value | tuple[Value, ...] | Bounds] = Field(default_factory=dict)
    #: What the model or the loop must do as well, as a clause that follows "if".
    condition: str = ""
    #: The same of a scenario, in the words of `verdicts/habits.py`. All must hold: `a|b` is either, and `!a` its lack.
    habits: str = ""
    #: Where it holds in only some of the defect's releases: the first in which it does, and the first in which not.
    since: Release | None = None
    until: Release | None = None
    #: Whether it takes more steps to do its harm than a judged run has.
    is_late: bool = False
    #: The devices on which a judged run cannot see it.
    unseen_on: tuple[Device, ...] = ()
    #: The faults that it gives beyond the defect's own.
    patterns: tuple[Pattern, ...] = Field(default=(), validation_alias="pattern")

    def fits_config(self, settings: Mapping[str, Any]) -> bool:
        return all(_admits(wanted, settings.get(key, False)) for key, wanted in self.config.items())

    def fits_habits(self, habits: Collection[str]) -> bool:
        return all(
            any((name.removeprefix("!") in habits) != name.startswith("!") for name in word.split("|"))
            for word in self.habits.split()
        )


def _admits(wanted: Value | tuple[Value, ...] | Bounds, value: Any) -> bool:
    """A setting that is a list has a value if any of its items does, and is within bounds if all of them are."""
    values = value if isinstance(value, list) else [value]
    if isinstance(wanted, Bounds):
        return all(map(wanted.admit, values))
    return any(one in (wanted if isinstance(wanted, tuple) else (wanted,)) for one in values)
