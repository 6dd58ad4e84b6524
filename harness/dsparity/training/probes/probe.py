"""What a probe offers the judge."""

import abc
from collections.abc import Callable

from dsparity.parity.rule import Checker
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Work


class ProbeWork(Work):
    """A part of DeepSpeed with a reference of its own. It is built as `Class(context, **arguments)` on every rank.

    The constructor raises `Unsupported` for a version that lacks the part.
    """

    @abc.abstractmethod
    def check(self, checker: Checker) -> list[Claim]:
        """Give the checker this rank's comparisons and faults, and return its proof that the path ran."""

    def next_step(self) -> Callable[[], object]:
        raise HarnessError(f"{type(self).__name__} has no step to measure: its probe must say `has_steps=False`")
