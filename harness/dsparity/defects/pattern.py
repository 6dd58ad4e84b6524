"""The faults that a defect gives, by which it is told from any other failure."""

from fnmatch import fnmatchcase
from typing import Literal

from dsparity.schemas.base import Data
from dsparity.schemas.fault import Fault

#: These say all that there is to say of a fault, once its place is given.
_COMPLETE = {
    *("exception", "raises", "exit", "deadline", "out-of-step", "unproven", "no-effect", "gathered"),
    *("missing", "zeros", "count-ahead", "ranks-differ", "unordered", "reused"),
}
#: How wide a range of factors rounding in fp16 needs.
_NARROW = 1.012
#: One error is told as any of these, depending on the dtype and the data.
_OFF = ("wrong", "scaled", "scaled-together")
_GLOBS = ("quantity", "tensor", "expected", "exception", "error", "raised_at")


class Pattern(Data):
    """A fault fits if it has every field that is given here. Texts are globs."""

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
    from_step: int | None = None
    #: The least and the most.
    factor: tuple[float, float] | None = None
    #: The largest relative error.
    size: float | None = None
    #: Whether it also counts in a follow-up run, such as the one that is not clipped.
    in_follow_ups: bool = False
    #: Whether its fields leave no room for a second fault, though its symptoms would.
    is_complete: bool = False
    #: Which of these are the same in any training. Otherwise they follow from the built-in scenarios.
    general: tuple[Literal["factor", "tensor"], ...] = ()

    @property
    def pins(self) -> bool:
        """Whether it leaves no room for a second fault. If it does, the scenario's recorded figures must fit too."""
        narrow = self.factor is not None and self.factor[1] <= _NARROW * self.factor[0]
        return narrow or self.is_complete or _COMPLETE.issuperset(self.symptoms)

    def fits(self, fault: Fault) -> bool:
        globs = ((getattr(fault, name) or "", getattr(self, name)) for name in _GLOBS)
        return (
            fault.symptom in self.symptoms
            and (self.in_follow_ups or fault.launch is None)
            and all(glob is None or fnmatchcase(text, glob) for text, glob in globs)
            and all(fnmatchcase(one, self.seen or "*") for one in (fault.seen or "").split("; "))
            and (self.steps is None or fault.step in self.steps)
            and (self.from_step is None or (fault.step or 0) >= self.from_step)
            and (self.factor is None or (fault.factor is not None and self.factor[0] <= fault.factor <= self.factor[1]))
            and (self.size is None or (fault.size or 0.0) <= self.size)
        )

    def resembles(self, fault: Fault) -> bool:
        """Whether it fits but for the figures that follow from the model, the data and the length of the run."""
        dropped = dict.fromkeys({"factor", "tensor", "steps", "from_step", "size"}.difference(self.general))
        symptoms = self.symptoms if set(_OFF).isdisjoint(self.symptoms) else (*self.symptoms, *_OFF)
        # Where clipping bites, a gradient that is too large shows only in its norm.
        quantity = fault.quantity if (self.quantity, fault.quantity) == ("gradient", "gradient norm") else self.quantity
        looser = {**dropped, "symptoms": symptoms, "quantity": quantity, "in_follow_ups": True}
        return self.model_copy(update=looser).fits(fault)
