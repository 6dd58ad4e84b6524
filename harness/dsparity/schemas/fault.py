"""One thing that DeepSpeed did wrong, as data. Its message is for people alone."""

import math
import re
from typing import Literal

from dsparity.schemas.base import Data

FaultKind = Literal["numbers", "path", "memory", "traffic", "race", "nan", "crash", "hang"]

#: Starts the message of a fault that only a timing launch met.
WHILE_TIMED = "while being timed: "

_FIXED_SCORES: dict[FaultKind, int] = {"race": 100, "nan": 1_000, "crash": 10_000, "hang": 10_000}


class Access(Data):
    """One side of a race."""

    writes: bool
    operator: str
    #: In DeepSpeed's package, or else its bare name. Empty in autograd's own kernels.
    file: str
    line: int
    function: str
    stream: str
    #: In the order in which the rank made its streams. None is the host.
    stream_number: int | None

    @property
    def action(self) -> str:
        return f"the {'write' if self.writes else 'read'} in {self.function or 'backward'}"

    def __str__(self) -> str:
        where = f" at {self.file}:{self.line}" if self.file else ""
        return f"{self.action} ({self.operator}{where}, on {self.stream})"


class Fault(Data):
    kind: FaultKind
    message: str
    step: int | None = None
    quantity: str | None = None
    tensor: str | None = None
    #: The distance from the reference over the distance allowed.
    excess: float | None = None
    #: The distance from the reference over the reference's norm.
    size: float | None = None
    #: Which check it broke. Programs may rely on these names.
    #: - a tensor: wrong, scaled, scaled-together, share-lost, share-scaled, unreduced, missing, partly-missing, zeros,
    #:   not-zero, shape, not-finite, unlike-defect
    #: - the weights: not-as-given, moved-early, stale, ranks-differ, frozen-moved, not-as-trained
    #: - a step: no-step, skipped, overflow-applied, count-ahead, scales-differ, scale-not-as-given, scale-moved,
    #:   miscounted, wrong-choice
    #: - path, memory and traffic: unproven, removed, no-effect, leak, gathered, small-buckets
    #: - a race: unordered; reused, where freed memory may be handed out while a stream still uses it
    #: - a crash or hang: exception, exit, deadline, out-of-step
    #: - DeepCompile's passes: graph-raises, node-lost, node-gained, disorder, rule-broken, backfill, acted-on-gap,
    #:   disagreement, reused, not-gathered
    symptom: str = ""
    #: The rank or replica that it names.
    rank: int | None = None
    #: By how much a tensor, or one replica's share of it, is scaled.
    factor: float | None = None
    #: Of a proof that did not hold: its statement, and what was seen instead.
    expected: str | None = None
    seen: str | None = None
    #: Of a crash: the exception's type, its text or how the process ended, and the innermost function of DeepSpeed's.
    exception: str | None = None
    error: str | None = None
    raised_in: str | None = None
    #: That function's file, line and source.
    raised_at: str | None = None
    #: Of a race: the access that the host asked for first, and the one that does not wait for it.
    accesses: tuple[Access, ...] = ()
    while_timed: bool = False
    #: Which further judged run met it, such as the one that is not clipped. None is the scenario's own.
    launch: str | None = None

    @property
    def score(self) -> int:
        """2 just past the bound, and one more for each decade beyond it."""
        return _FIXED_SCORES.get(self.kind) or 2 + int(math.log10(max(self.excess or 1.0, 1.0)))

    @property
    def stops(self) -> bool:
        return self.kind in ("crash", "hang")

    @property
    def signature(self) -> str:
        """The same for faults that differ only in their step, rank, tensor, dtype and figures."""
        parts = (self.kind, self.quantity, self.symptom, self.expected, self.exception, self.error or self.raised_in)
        return WHILE_TIMED * self.while_timed + without_figures(": ".join(filter(None, parts)))

    @property
    def cause(self) -> str:
        """One defect shows as a scale in one dtype and as merely wrong in another, so only the quantity counts."""
        return f"{self.kind}: {self.quantity}" if self.quantity else self.signature


def without_figures(text: str) -> str:
    """Text that has no structure, such as an exception's, less its ranks, dtypes and numbers."""
    text = re.sub(r"\brank \d+( and rank \d+)*", "a rank", text)
    return re.sub(r"\b(0x[0-9a-f]+|(bf|fp)(16|32))\b|\d+([.,]\d+)*(e[-+]?\d+)?", "N", text)
