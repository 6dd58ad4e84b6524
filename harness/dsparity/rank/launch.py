"""What the runner asks of a job's processes, and what they answer."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from dsparity.schemas.base import Data
from dsparity.schemas.measurement import Effort, Flow, Footprint, Memory
from dsparity.schemas.provenance import Placement
from dsparity.schemas.scenario import Workload
from dsparity.schemas.training import Segment, Training
from dsparity.schemas.verdict import Claim, Effect, Judgement, StepFacts
from dsparity.training.loops.registry import LOOPS
from dsparity.versions.tree import Tree

#: `judge` is the run that the verdict comes from; `trace` records a counterpart's trajectory; `rehearse`
#: takes as many steps as any timing does; `count` follows `meter`, and counts a step's work.
Phase = Literal["judge", "trace", "time", "meter", "count", "rehearse"]

#: After the warm-up, in one launch.
MOST_TIMED_STEPS = 40

#: The name of the process that holds the reference.
REFERENCE = "the reference"
#: Holds the socket through which the ranks of an interleaved launch are told when to step.
ADDRESS_VARIABLE = "_DSPARITY_INTERLEAVING"


class Launch(Data):
    workload: Workload
    phases: tuple[Phase, ...]
    placement: Placement
    tree: Tree
    seed: int
    threads: int
    #: The scenario's folder on rank 0's host, for the counterpart's trajectory, the snapshots and a checkpoint.
    folder: Path
    #: NVML's use of each GPU before the job, by UUID.
    idle: dict[str, int] = Field(default_factory=dict)
    #: The part of the judged run that it takes, where that is not the whole.
    segment: Segment | None = None
    #: The reference starts when the ranks have ended, as it must where a GPU takes one process.
    judged_afterwards: bool = False
    #: Where each rank leaves the lines of DeepSpeed that it ran.
    lines: Path | None = None
    #: Whether the ranks compare each collective before they issue it. Those that differ would hang under NCCL.
    pairs_collectives: bool = False
    #: A stream of the emulated device that moves only while the host waits for it.
    slow_stream: int | None = None

    @property
    def uses_deepspeed(self) -> bool:
        return not isinstance(self.workload, Training) or LOOPS[self.workload.loop].uses_deepspeed

    @property
    def checks_streams(self) -> bool:
        """On CUDA, torch tells of no event that DeepCompile's C++ asks about, so some of its waits would be missed."""
        is_unseen = self.placement.device == "cuda" and getattr(self.workload, "compiler", None) == "deepcompile"
        is_training = isinstance(self.workload, Training) and self.uses_deepspeed
        return self.phases == ("judge",) and self.placement.device != "cpu" and is_training and not is_unseen

    @property
    def trajectory(self) -> Path:
        return self.folder / "counterpart.trajectory"

    @property
    def ended(self) -> Path:
        """A file that tells the reference that the ranks have died, so that no more snapshots will come."""
        return self.folder / "ended"


class Reading(Data):
    """One process's answer. It has the fields of the phases that it ran."""

    judgement: Judgement | None = None
    claims: tuple[Claim, ...] = ()
    effects: tuple[Effect, ...] = ()
    counterpart_diffs: dict[str, float] = Field(default_factory=dict)
    counterpart_loss: float | None = None
    step_seconds: tuple[float, ...] = ()
    compile_seconds: float | None = None
    recompiles: int | None = None
    figures: dict[str, float] = Field(default_factory=dict)
    traffic: tuple[Flow, ...] | None = None
    memory: Memory | None = None
    footprint: Footprint | None = None
    effort: Effort | None = None
    #: From the reference: how many of the model's elements get a gradient.
    reached: int = 0
    steps: tuple[StepFacts, ...] = ()
