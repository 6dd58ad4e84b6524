"""What a record keeps, beside its faults, so that its status can be worked out again whenever it is read."""

from typing import Final, Literal

from dsparity.schemas.base import Data
from dsparity.schemas.verdict import Departure, Effect

#: Raise it when the rule changes what it finds. `track` then measures again what an earlier rule judged.
RULE: Final = 6

#: The first three are skips: what lacks the feature. `refusal` is DeepSpeed's, of a combination that it may refuse.
Cause = Literal["machine", "version", "stack", "refusal", "error"]


class Stop(Data):
    """Why a scenario ended early, where that was no fault of DeepSpeed's."""

    cause: Cause
    reason: str


class Culprit(Data):
    """Another package than DeepSpeed, which was seen to give a run's faults."""

    package: str
    seen: str


class Evidence(Data):
    rule: int = RULE
    stop: Stop | None = None
    #: The steps that were judged, as the first and the last of each unbroken run. A probe has none.
    steps: tuple[tuple[int, int], ...] = ()
    #: Why a run with no fault would still prove nothing.
    doubt: str | None = None
    #: The effects that were required, and not shown.
    absent: tuple[Effect, ...] = ()
    #: What a known defect's figures are compared with. None under the rules that did not take them.
    departures: tuple[Departure, ...] | None = None
    culprit: Culprit | None = None
    #: Whether a training that ran on the CPU was then tried on the emulated GPU too.
    also_emulated: bool = False
    #: Those of the record's notes that are about the run, and not about its status.
    notes: tuple[str, ...] = ()

    @property
    def covered(self) -> str:
        """Those steps, in words."""
        runs = (f"{first:,}" if first == last else f"{first:,} to {last:,}" for first, last in self.steps)
        return f"steps {' and '.join(runs)}"
