"""How a known defect is told from any other failure."""

import glob
from fnmatch import fnmatchcase

from dsparity.schemas.base import Data
from dsparity.schemas.course import EARLY_STEPS, LATE_STEP, LATE_STEPS
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Device
from dsparity.verdicts.releases import is_from

#: These say all that there is to say of a fault, once its place is given.
_WHOLE = {
    *("exception", "raises", "exit", "deadline", "out-of-step", "unproven", "no-effect", "gathered"),
    *("missing", "zeros", "count-ahead", "ranks-differ", "unordered", "reused"),
}
#: How wide a range of factors rounding in fp16 needs.
_NARROW = 1.012


class Sign(Data):
    """A way of failing. A fault shows it if it has every field that is given here. Texts are globs."""

    symptoms: tuple[str, ...]
    quantity: str | None = None
    tensor: str | None = None
    expected: str | None = None
    #: Each of the things seen must fit it, where the fault lists several.
    seen: str | None = None
    exception: str | None = None
    error: str | None = None
    raised_at: str | None = None
    steps: tuple[int, ...] | None = None
    #: The least and the most.
    factor: tuple[float, float] | None = None
    #: The largest relative error.
    size: float | None = None
    #: Whether it also counts in a further judged run, such as the one that is not clipped.
    in_sequels: bool = False
    #: Whether its other fields already pin the fault.
    is_whole: bool = False

    @property
    def pins(self) -> bool:
        """Whether it leaves no room for a second fault. If it does, the scenario's recorded figures must fit too."""
        narrow = self.factor is not None and self.factor[1] <= _NARROW * self.factor[0]
        return narrow or self.is_whole or _WHOLE.issuperset(self.symptoms)

    def fits(self, fault: Fault) -> bool:
        globs = {name: text for name, text in self if isinstance(text, str)}
        return (
            fault.symptom in self.symptoms
            and (self.in_sequels or fault.launch is None)
            and all(fnmatchcase(getattr(fault, name) or "", text) for name, text in globs.items())
            and all(fnmatchcase(one, self.seen or "*") for one in (fault.seen or "").split("; "))
            and (self.steps is None or fault.step in self.steps)
            and (self.factor is None or (fault.factor is not None and self.factor[0] <= fault.factor <= self.factor[1]))
            and (self.size is None or (fault.size or 0.0) <= self.size)
        )


class KnownDefect(Data):
    name: str
    #: Globs over scenario ids.
    scenarios: tuple[str, ...]
    devices: tuple[Device, ...] = ("cpu", "emulated", "cuda")
    #: The first release that has it, and the first that does not: None while it is unfixed.
    since: str
    fixed_in: str | None = None
    #: Every fault of the scenario must show one of these, so that the entry hides no other failure.
    signs: tuple[Sign, ...]

    def stands_in(self, record: Record) -> bool:
        affected = is_from(record, self.since) and not (self.fixed_in and is_from(record, self.fixed_in))
        return affected and record.provenance.placement.device in self.devices

    def covers(self, record: Record) -> bool:
        return self.lists(record.id) and self.stands_in(record)

    def lists(self, scenario_id: str) -> bool:
        return any(fnmatchcase(scenario_id, pattern) for pattern in self.scenarios)

    def explains(self, fault: Fault) -> bool:
        return any(sign.fits(fault) for sign in self.signs)


#: How torch refuses collectives that do not pair up, when it is asked to compare them.
MISMATCH = "Detected mismatch between collectives"
OUT_OF_STEP = (Sign(symptoms=("exception",), error=f"*{MISMATCH}*"), Sign(symptoms=("out-of-step",)))


def steps_from(first: int, stride: int = 1) -> tuple[int, ...]:
    """To the end of the usual judged run."""
    return (*range(1, EARLY_STEPS + 1), *range(LATE_STEP, LATE_STEP + LATE_STEPS))[first - 1 :: stride]


def raises(words: str, exception: str | None = None) -> tuple[Sign]:
    return (Sign(symptoms=("exception",), exception=exception, error=f"*{glob.escape(words)}*"),)


def crash(
    name: str, variants: tuple[str, ...], since: str, signs: tuple[Sign, ...], fixed_in: str | None = None
) -> KnownDefect:
    """Of scenarios of the training family."""
    scenarios = tuple(f"training/{one}" for one in variants)
    return KnownDefect(name=name, scenarios=scenarios, since=since, fixed_in=fixed_in, signs=signs)
