"""One scenario's whole result, and the documents that hold results."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final, Literal

from pydantic import Field, JsonValue

from dsparity.schemas.base import Data
from dsparity.schemas.evidence import Evidence
from dsparity.schemas.fault import Fault, without_figures
from dsparity.schemas.measurement import Metrics
from dsparity.schemas.provenance import Provenance, Revision
from dsparity.schemas.scenario import fingerprint_of
from dsparity.schemas.verdict import Margin, Status, score_of

#: The version of a record's stored form. `storage.migrations` brings every earlier one up to it.
FORMAT: Final = 3


class Explanation(Data):
    """The smallest part of a failing training that still fails."""

    #: Its traits, none of which can be dropped. A stage is the lowest that fails.
    needs: tuple[str, ...]
    reason: str
    config: dict[str, JsonValue]
    #: For those of them that are known by a short name, what the model or the loop does.
    meanings: dict[str, str] = Field(default_factory=dict)

    @property
    def sentence(self) -> str:
        *others, last = [self.meanings.get(one, one) for one in self.needs] or ["none of its settings"]
        return f"needs {', '.join(others)} and {last}" if others else f"needs {last}"


class Record(Data):
    """`verdicts.derivation` works out its status, reason, defects and notes from the rest."""

    format: Literal[3] = Field(default=FORMAT, alias="schema")
    id: str
    description: str
    status: Status
    reason: str
    metrics: Metrics = Metrics()
    faults: tuple[Fault, ...] = ()
    margins: dict[str, Margin] = Field(default_factory=dict)
    #: What showed that the feature really ran.
    proofs: tuple[str, ...] = ()
    #: The options that this run could not show to have acted.
    unproven: tuple[str, ...] = ()
    #: The known defects that it shows.
    defects: tuple[str, ...] = ()
    evidence: Evidence = Evidence()
    #: Things to tell the user whatever the status, such as a known defect that no longer shows.
    notes: tuple[str, ...] = ()
    explanation: Explanation | None = None
    #: A traceback, or every rank's stack.
    detail: str | None = None
    #: False when the machine, not DeepSpeed, ended the run, so that another try may differ.
    settled: bool = True
    #: The DeepSpeed that it was measured on, if that is another one that runs the same code for it.
    carried_from: Revision | None = None
    #: The commands that repeat it, by where they run.
    reproduce: dict[str, str]
    #: Kept as plain JSON, so that a stored record outlives changes to the scenario types.
    workload: dict[str, JsonValue]
    config: dict[str, JsonValue] | None = None
    fingerprint: str
    provenance: Provenance
    started: datetime
    seconds: float

    @property
    def score(self) -> int | None:
        return score_of(self.status, self.faults)

    @property
    def definition(self) -> str:
        """The same for records of one scenario whose figures can be compared, whichever dsparity stored them."""
        return fingerprint_of({"workload": self.workload, "ranks": self.provenance.placement.ranks})

    @property
    def is_users(self) -> bool:
        """Whether it is of a user's own config, and not of a built-in scenario."""
        return self.id.startswith(("check/", "project/"))

    @property
    def is_emulated(self) -> bool:
        return self.provenance.placement.device == "emulated"

    @property
    def stopped_by(self) -> str | None:
        return self.evidence.stop.cause if self.evidence.stop else None

    @property
    def is_skipped_by_machine(self) -> bool:
        return self.status == "skip" and (self.stopped_by == "machine" or not self.settled)

    @property
    def signature(self) -> str:
        """The same for records whose reasons differ only in their step, rank, tensor, dtype and figures."""
        quoted = next((fault for fault in self.faults if self.reason.endswith(fault.message)), None)
        return self.reason.removesuffix(quoted.message) + quoted.signature if quoted else without_figures(self.reason)


def typical(records: Sequence[Record]) -> Record:
    """One on the run's own device, where some others were emulated."""
    return min(records, key=lambda record: record.is_emulated)


class Document(Data):
    """What a command's `--json` writes. The records in it have a version of their own."""

    format: Literal[1] = Field(default=1, alias="schema")


class RunDocument(Document):
    scenarios: tuple[Record, ...]
    #: The ids that an interrupted run did not reach.
    unmeasured: tuple[str, ...] = ()
