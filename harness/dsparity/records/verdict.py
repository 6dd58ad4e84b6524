"""What was found wrong, and the status and score that follow from it."""

import math
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from dsparity.records.base import Data

Status = Literal["pass", "fail", "known", "skip", "unjudged", "error"]
FaultKind = Literal["numbers", "path", "memory", "traffic", "nan", "crash", "hang"]

_FIXED_SCORES: dict[FaultKind, int] = {"nan": 1_000, "crash": 10_000, "hang": 10_000}


class Fault(Data):
    """One thing that DeepSpeed did wrong."""

    kind: FaultKind
    message: str
    step: int | None = None
    quantity: str | None = None
    tensor: str | None = None
    #: The distance from the reference over the distance allowed.
    excess: float | None = None

    @property
    def score(self) -> int:
        """2 just past the bound, and one more for each decade beyond it."""
        return _FIXED_SCORES.get(self.kind) or 2 + int(math.log10(max(self.excess or 1.0, 1.0)))


class Claim(Data):
    """One piece of the proof that a feature really ran."""

    statement: str
    holds: bool
    #: What was seen, to show when the statement does not hold.
    seen: str

    @classmethod
    def of(cls, statement: str, holds: bool, seen: object) -> "Claim":
        return cls(
            statement=statement,
            holds=holds,
            seen=", ".join(sorted(map(str, seen))) if isinstance(seen, set) else str(seen),
        )

    def fault(self) -> Fault:
        return Fault(kind="path", message=f"the path did not run: expected that {self.statement}, but saw {self.seen}")


class Margin(Data):
    """Where a quantity came closest to its bound, or went furthest past it. Figures are relative errors."""

    step: int | None
    tensor: str
    error: float
    yardstick: float
    bound: float


class Judgement(Data):
    """The outcome of comparing a run with its reference."""

    #: The first fault, then the worst of the rest.
    faults: tuple[Fault, ...] = ()
    #: Why no sound bound exists, where none does.
    unjudged: str | None = None
    max_diffs: dict[str, float] = Field(default_factory=dict)
    margins: dict[str, Margin] = Field(default_factory=dict)


def score_of(status: Status, faults: Iterable[Fault]) -> int | None:
    """The series that asv raises alarms on. None where nothing was judged."""
    if status == "pass":
        return 1
    return max((fault.score for fault in faults), default=None) if status in ("fail", "known") else None
