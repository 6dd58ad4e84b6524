"""All that a hunt has learnt, kept so that it can go on where it stopped."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from dsparity.catalogue.draws import Draw
from dsparity.hunt.sorting import Sort
from dsparity.schemas.base import Data
from dsparity.schemas.errors import UsageError
from dsparity.schemas.fault import Fault
from dsparity.schemas.provenance import Provenance
from dsparity.storage.files import write_whole

FILE = "hunt.json"


class Finding(Data):
    sort: Sort
    #: The same for failures that are taken to be one defect.
    cause: str
    #: The smallest training that shows it, and other such that were shrunk to the same cause.
    draw: Draw
    others: tuple[Draw, ...] = ()
    fault: Fault
    #: The name of the listed defect that it is.
    defect: str | None = None
    #: Whether its script fails, and the script of a training with one thing less passes. None if it has no script.
    confirmed: bool | None = None
    #: What its script said last.
    output: str = ""
    provenance: Provenance


class Promising(Data):
    draw: Draw
    #: How often it is varied, beside the others.
    weight: float


class Notebook(BaseModel):
    format: Literal[1] = Field(default=1, alias="schema")
    drawn: int = 0
    seconds: float = 0.0
    #: The next trainings to try.
    ahead: list[Draw] = Field(default_factory=list)
    #: How many draws ended in each status.
    statuses: dict[str, int] = Field(default_factory=dict)
    findings: list[Finding] = Field(default_factory=list)
    #: The draws that reached lines which no earlier one had, or lines that `--near` asks for.
    promising: list[Promising] = Field(default_factory=list)
    lines: dict[str, set[int]] = Field(default_factory=dict)
    #: A reason of each kind for which a draw ended in an error, with that draw.
    errors: dict[str, Draw] = Field(default_factory=dict)

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / FILE).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            raise UsageError(f"{folder / FILE} is damaged: move it away to start again") from error

    def save(self, folder: Path) -> None:
        write_whole(folder / FILE, self.model_dump_json(by_alias=True))

    @property
    def new(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.sort == "new"]
