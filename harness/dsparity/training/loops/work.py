"""What every workload offers the meters."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dsparity.devices.watching import Watch
from dsparity.processes.group import Group
from dsparity.schemas.training import Segment
from dsparity.versions.tree import Tree


@dataclass(frozen=True)
class Context:
    group: Group
    seed: int
    tree: Tree
    #: Shared by all the jobs of the scenario.
    folder: Path
    #: None is the whole run.
    segment: Segment | None = None
    #: In a judged run on a device that has streams.
    watch: Watch | None = None
    #: False in a run that is only timed or metered.
    judged: bool = False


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
