"""What judging a run gives, and the status and score that follow from it."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from dsparity.schemas.base import Data
from dsparity.schemas.fault import Fault

Status = Literal["pass", "fail", "known", "skip", "unjudged", "error"]
STATUS_WORDS: dict[Status, str] = {
    "pass": "passes",
    "fail": "fails",
    "known": "has a known defect",
    "skip": "is skipped",
    "unjudged": "has no verdict",
    "error": "ends in an error",
}

#: Among the proofs of an fp16 training whose loss scale grew, at the end of a long window, in the late steps.
HALVED_AT_GROWTH = "the step in which the loss scale grew had half its gradient"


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
        message = f"the path did not run: expected that {self.statement}, but saw {self.seen}"
        return Fault(kind="path", message=message, symptom="unproven", expected=self.statement, seen=self.seen)


class Effect(Data):
    """What an option should be seen to do. It counts as shown if any rank of any launch saw it."""

    #: A dotted key of the config, or a trait. Empty where the statement would hold even if the option then did nothing.
    option: str
    statement: str
    shown: bool
    #: Whether this training gave it the occasion, so that it did nothing unless it was shown.
    required: bool = Field(default=False, validation_alias="owed", serialization_alias="owed")


class Margin(Data):
    """Where a quantity came closest to its bound, or went furthest past it. Figures are relative errors."""

    step: int | None
    tensor: str
    error: float
    yardstick: float
    bound: float


class Departure(Data):
    """How far off one quantity is in a step that has a fault in it."""

    #: The quantity, or the symptom of a check that is exact; before either, the further judged run that met it.
    of: str
    step: int | None
    #: The mean of its tensors' relative errors, and of their bounds. Of an exact check, the sum over its faults.
    #: Of a `scale`, how far the projection on the reference is from 1.
    size: float
    allowed: float = 0.0


class StepFacts(Data):
    """What the reference says of one step."""

    skipped: bool
    #: Of all gradients together, before clipping. None in a step that was skipped.
    norm: float | None = None


class Judgement(Data):
    """The outcome of comparing a run with its reference."""

    #: The first fault, then the worst of the rest.
    faults: tuple[Fault, ...] = ()
    #: Why no sound bound exists, where none does.
    unjudged: str | None = None
    max_diffs: dict[str, float] = Field(default_factory=dict)
    margins: dict[str, Margin] = Field(default_factory=dict)
    #: The numbers of the steps that were judged.
    steps: tuple[int, ...] = ()
    departures: tuple[Departure, ...] = ()
    notes: tuple[str, ...] = ()


def score_of(status: Status, faults: Iterable[Fault]) -> int | None:
    """The series that asv raises alarms on. None where nothing was judged."""
    if status == "pass":
        return 1
    return max((fault.score for fault in faults), default=None) if status in ("fail", "known") else None
