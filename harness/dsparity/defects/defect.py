"""A defect's record, as its folder's defect.toml has it."""

import functools
import tomllib
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from dsparity.defects.pattern import Pattern
from dsparity.defects.releases import PINNED, Span
from dsparity.defects.trigger import Device, Trigger, Value
from dsparity.schemas.base import Data
from dsparity.schemas.errors import HarnessError

DATABASE = Path(__file__).with_name("database")
RECORD, SCRIPT, OUTPUT = "defect.toml", "reproduce.py", "output.txt"

#: Both have the gravest first.
Effect = Literal["silent", "hang", "crash", "memory", "traffic", "time"]
Severity = Literal["high", "medium", "low"]


class Defect(Data):
    #: Its folder's.
    name: str
    #: The package that has it. Its releases are that package's.
    package: str = "deepspeed"
    #: In a line each: what triggers it, what it does, and how to avoid it.
    when: str
    harm: str
    workaround: str
    #: The workaround as a change of the config, by dotted key, where it is one.
    workaround_config: dict[str, Value] = Field(default_factory=dict)
    #: Or as traits that a scenario can take on.
    workaround_traits: str = ""
    effect: Effect
    severity: Severity = "high"
    #: When it first does its harm, where that is neither at once nor plain from its trigger.
    onset: str = ""
    devices: tuple[Device, ...] = get_args(Device)
    releases: tuple[Span, ...] = Field(min_length=1)
    #: The address of the report or of the fix.
    upstream: str = ""
    #: The scenario that shows it, where no stand-alone script can.
    shown_by: str = ""
    #: Paragraphs, in which backticks mark code.
    about: str
    #: Any one is enough.
    triggers: tuple[Trigger, ...] = Field(validation_alias="trigger", min_length=1)
    patterns: tuple[Pattern, ...] = Field(default=(), validation_alias="pattern")

    @model_validator(mode="after")
    def _can_be_told(self) -> Self:
        if self.effect != "time" and not all(one.patterns or self.patterns or one.is_late for one in self.triggers):
            raise ValueError("each trigger needs a [[pattern]], or a [[trigger.pattern]] of its own")
        return self

    @property
    def folder(self) -> Path:
        return DATABASE / self.name

    @property
    def stands(self) -> bool:
        """Whether the pinned release has it, or for another package the newest."""
        if self.package != "deepspeed":
            return self.releases[-1].fixed is None
        return any(span.has(PINNED) for span in self.releases)

    @property
    def gravity(self) -> tuple[int, int, str]:
        """A sort key that puts the gravest first."""
        return get_args(Effect).index(self.effect), get_args(Severity).index(self.severity), self.name

    @property
    def affected(self) -> str:
        """Its releases and devices, in words."""
        words = "; again ".join(span.words for span in self.releases)
        if "cpu" not in self.devices:
            return f"{words}, on GPUs only"
        return words if "cuda" in self.devices else f"{words}, on CPUs only"


def read(folder: Path) -> Defect:
    try:
        return Defect.model_validate(tomllib.loads((folder / RECORD).read_text("utf-8")) | {"name": folder.name})
    except ValueError as error:  # both TOML's and pydantic's are
        raise HarnessError(f"{folder / RECORD} is no valid record: {error}") from error


@functools.cache
def listed() -> tuple[Defect, ...]:
    """By name."""
    return tuple(read(record.parent) for record in sorted(DATABASE.glob(f"*/{RECORD}")))
