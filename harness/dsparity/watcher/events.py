"""What the ranks tell, as plain data."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Started:
    """Engines are numbered from 1, in the order in which they were made."""

    engine: int
    model: str
    deepspeed: str
    device: str
    config: dict[str, Any]
    trains: bool


@dataclass(frozen=True)
class Checked:
    engine: int
    step: int
    #: Whether it was an update, and not a step that an overflow skipped.
    applied: bool
    #: The largest distance of a tensor's applied gradient from autograd's, and the largest share of a bound used.
    distance: float = 0.0
    share: float = 0.0
    #: Of the whole gradient before clipping, where that is known.
    norm: float | None = None


@dataclass(frozen=True)
class Finding:
    """Its fields mean what a `Fault`'s do."""

    quantity: str
    symptom: str
    #: They follow the quantity and the tensor.
    words: str
    advice: str = ""
    engine: int | None = None
    step: int | None = None
    tensor: str | None = None
    rank: int | None = None
    factor: float | None = None
    size: float | None = None
    exception: str | None = None
    error: str | None = None
    raised_at: str | None = None
    #: What the job was seen to do, in the words of the known defects' triggers, and with spaces between.
    habits: str = ""

    @property
    def message(self) -> str:
        place = {"step": self.step, "engine": self.engine, "rank": self.rank}
        where = ", ".join(f"{name} {number}" for name, number in place.items() if number is not None)
        return f"{where}{': ' if where else ''}{' of '.join(filter(None, [self.quantity, self.tensor]))} {self.words}"


@dataclass(frozen=True)
class Remark:
    """`unjudged` names what could not be judged, and `error` what went wrong by no fault of DeepSpeed's."""

    kind: Literal["unjudged", "note", "error"]
    text: str
    engine: int | None = None


Event = Started | Checked | Finding | Remark
_KINDS = {kind.__name__: kind for kind in (Started, Checked, Finding, Remark)}


def encoded(event: Event) -> str:
    return json.dumps([type(event).__name__, dataclasses.asdict(event)])


def decoded(line: str | bytes) -> Event:
    kind, fields = json.loads(line)
    return _KINDS[kind](**fields)


def and_more(names: int) -> str:
    """For a finding that names the worst of several tensors."""
    return f"; likewise {names - 1} more tensor{'s' * (names > 2)}" if names > 1 else ""
