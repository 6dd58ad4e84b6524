"""Changes that someone has accepted, read from a TOML file."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, StringConstraints, ValidationError, model_validator

from dsparity.analysis.changes import Change, Kind
from dsparity.configs import reading
from dsparity.schemas.base import Data
from dsparity.schemas.errors import UsageError

_TABLE = "change"
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Acknowledgement(Data):
    #: A glob over ids.
    scenario: _Text
    kind: Kind
    reason: _Text
    #: The largest head over base that is accepted. None accepts any.
    up_to: float | None = Field(default=None, gt=1)

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if self.up_to and self.kind not in ("time", "traffic", "memory"):
            raise ValueError(f"up_to is for time, traffic and memory, not for {self.kind}")
        return self

    def covers(self, change: Change) -> bool:
        within = self.up_to is None or (change.factor is not None and change.factor <= self.up_to)
        return change.kind == self.kind and fnmatchcase(change.scenario, self.scenario) and within


def read(file: Path) -> tuple[Acknowledgement, ...]:
    document = reading.read_toml(file)
    tables = document.pop(_TABLE, [])
    if document or not isinstance(tables, list):
        raise UsageError(f"{file} has {next(iter(document), _TABLE)!r}, but may hold only [[{_TABLE}]] tables")
    found = []
    for number, table in enumerate(tables, 1):
        try:
            found.append(Acknowledgement.model_validate(table))
        except ValidationError as error:
            faults = "; ".join(": ".join([*map(str, one["loc"]), one["msg"]]) for one in error.errors())
            raise UsageError(f"{file}, change {number}: {faults}") from error
    return tuple(found)
