"""What every workload offers the meters, and what a probe offers the judge."""

import abc
from collections.abc import Callable
from dataclasses import dataclass

from dsparity.parity.rule import Ledger
from dsparity.ranks.group import Group
from dsparity.records.training import Leg
from dsparity.records.verdict import Claim
from dsparity.subject.tree import Tree


@dataclass(frozen=True)
class Context:
    group: Group
    seed: int
    tree: Tree
    leg: Leg | None = None


class Work(abc.ABC):
    """Something that a rank does again and again, and that is timed and metered one step at a time."""

    #: How many steps come before a steady one.
    warm_up = 2
    #: For a workload whose steps take seconds and leave nothing behind: time and meter one step a launch.
    one_step_suffices = False

    @abc.abstractmethod
    def next_step(self) -> Callable[[], object]:
        """Make the inputs of one step, which is not measured, and return the step, which is."""

    def figures(self) -> dict[str, float]:
        """The workload's own measures, for `Metrics.extra`. Read after timing; the largest rank's is kept."""
        return {}


class ProbeWork(Work):
    """A part of DeepSpeed with a reference of its own. It is built as `Class(context, **arguments)` on every rank.

    The constructor raises `Unsupported` for a version that lacks the part.
    """

    @abc.abstractmethod
    def check(self, ledger: Ledger) -> list[Claim]:
        """Enter this rank's comparisons and faults in the ledger, and return its proof that the path ran."""
