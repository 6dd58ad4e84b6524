"""All that a feature may say and do. By default a hook does nothing. None imports torch until it is called."""

from __future__ import annotations

import contextlib
import enum
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from dsparity.meters.traffic import Collective
from dsparity.parity.expectations import Expectations
from dsparity.schemas.errors import UsageError
from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.mesh import Mesh
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Segment, Training
from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim, Effect, StepFacts
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dsparity.parity.pieces import Piece
    from dsparity.parity.replay import Batch
    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import RankView, Snapshot
    from dsparity.processes.group import Group

#: A micro-batch's loss and logits, as they are reported.
Result = tuple["Tensor", "Tensor"]
BuildModel = Callable[[], "nn.Module"]
#: Gives the loss to run backward from, and the result.
Forward = Callable[["Batch"], tuple["Tensor", Result]]
#: These two are also told whether the micro-batch is its step's last.
Backward = Callable[["Tensor", bool], None]
MicroBatch = Callable[["Batch", bool], tuple["Tensor", Result]]
Step = Callable[[list["Batch"]], list[Result]]
#: What to call a part of a training, and the fields that take it away; None where the rest cannot do without it.
Drop = tuple[str, dict[str, Any] | None]


def plain_forward(model: Callable[..., Result], batch: Batch) -> tuple[Tensor, Result]:
    loss, output = model(**batch)
    return loss, (loss.detach().clone(), output.detach())


class Rule(enum.Enum):
    """What holds under ZeRO, unless another feature departs from it on purpose."""

    STATE_IN_MEMORY = enum.auto()
    GRADIENTS_RELEASED = enum.auto()
    PARAMETERS_RELEASED = enum.auto()
    GRADIENTS_REDUCED = enum.auto()
    #: Gradients are reduced in the dtype that `communication_data_type` or autocast names.
    COMMUNICATION_DTYPE = enum.auto()
    #: The optimizer is the one that was passed in, or the algorithm's usual class.
    USUAL_OPTIMIZER = enum.auto()
    #: Every rank trains the whole model, so that the laws of memory and traffic apply.
    WHOLE_MODEL = enum.auto()


@dataclass
class RankState:
    """What one rank has of a training. The engine's loop fills it in as it goes, and the features share it."""

    group: Group
    mesh: Mesh
    tree: Tree
    seed: int
    segment: Segment
    #: Shared by all the ranks and segments of the scenario.
    folder: Path
    config: dict[str, Any]
    #: The seed of the weights that the model is built with.
    weight_seed: int
    compile_options: dict[str, Any] = field(default_factory=dict)
    #: Other arguments than the usual ones for a resume's `save_checkpoint` and `load_checkpoint`.
    saving: dict[str, Any] = field(default_factory=dict)
    loading: dict[str, Any] = field(default_factory=dict)
    model: Any = None
    #: The reference's names for the model's parameters.
    names: list[str] = field(default_factory=list)
    #: This rank's parameters. One that has no piece is all of the reference's tensor of that name.
    parameters: dict[str, Tensor] = field(default_factory=dict)
    #: Empty unless the ranks divide the model beyond what ZeRO does.
    pieces: dict[str, Piece] = field(default_factory=dict)
    #: By parameter, how many ranks ZeRO divides it among, where that is not all of them.
    sharers: dict[str, int] = field(default_factory=dict)
    #: The parameters that keep a dtype of their own, and those that need a gradient but are not trained.
    other_dtypes: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)
    engine: Any = None
    #: Whether a layer's parameters are whole only while it runs, and hooks may watch that.
    gathers_layers: bool = False
    #: How many steps the engine has counted without taking them.
    leapt: int = 0
    #: Those of each judged step so far. There are none in a training that compiles.
    collectives: list[list[Collective]] = field(default_factory=list)

    def empty_folder(self, name: str) -> Path:
        """Every rank must ask. DeepSpeed would take up the files that an earlier launch had left there."""
        if self.group.rank == 0:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        self.group.barrier()
        return self.folder / name


class Feature(Expectations):
    """Features are listed in `registry.py`, and their hooks run in that order."""

    #: Set by the engine's loop, before any of its hooks.
    rank: RankState
    #: What the training's features make and waive between them.
    mesh: Mesh
    waived: frozenset[Rule] = frozenset()

    # --- What it is ---

    traits: ClassVar[tuple[Trait, ...]] = ()
    #: Combinations of traits that the covering array leaves out, and why. `a|b` stands for either trait.
    clashes: ClassVar[Mapping[str, str]] = {}
    #: Likewise those that DeepSpeed may refuse, with a glob over what it says. Each is tried as scenarios of its own.
    refusals: ClassVar[Mapping[str, str]] = {}
    #: The name in `Training.loop_options` that turns it on. Without one it is always on, unless `is_on` says otherwise.
    option: ClassVar[str | None] = None
    #: Or the name in the model's options that does.
    of_model: ClassVar[str | None] = None
    #: Whether plain PyTorch's run keeps that option.
    in_baseline: ClassVar[bool] = False
    #: Whether it means nothing at stage 0.
    needs_zero: ClassVar[bool] = False
    #: Whether it writes files that another rank reads.
    needs_shared_folder: ClassVar[bool] = False
    #: False where it runs a copy of one of DeepSpeed's files, whose lines are not seen.
    is_traced: ClassVar[bool] = True
    #: False where the counts of steps cannot be moved ahead, so that only the first steps are judged.
    can_leap: ClassVar[bool] = True
    #: True where a batch is on the device ahead of time, so that the host need not wait for the step before.
    feeds_ahead: ClassVar[bool] = False
    #: False where the loop calls the engine's `step` once, and not after every micro-batch.
    steps_each_micro_batch: ClassVar[bool] = True

    def __init__(self, training: Training) -> None:
        """Raises `UsageError` where the training cannot have it."""
        self.training = training
        if self.needs_zero and training.stage == 0:
            raise UsageError(f"{self.option} needs ZeRO stage 1, 2 or 3")

    @classmethod
    def is_on(cls, training: Training) -> bool:
        if cls.of_model:
            return cls.of_model in training.model_options
        return cls.option is None or cls.option in training.loop_options

    @classmethod
    def adopt(cls, config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
        """For `check`: move its keys out of a user's config, which has them dotted, and into a training's fields.

        A key that one of its traits sets needs no such care.
        """

    @classmethod
    def adapt(cls, config: dict[str, Any], training: Training, explain: Callable[[str, str], None]) -> Training:
        """Likewise, for one that changes the training that the rest of the config has made. `explain` takes a key."""
        return training

    def axes(self) -> dict[str, int]:
        """Its part of the mesh."""
        return {}

    def waives(self) -> Iterable[Rule]:
        return ()

    def segments(self, segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
        """The judged run, as the jobs that take its steps in turn."""
        return segments

    def warm_up_steps(self) -> int:
        """How many steps it needs before a steady one."""
        return 0

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        """Add its part of DeepSpeed's config."""

    def require(self, tree: Tree) -> None:
        """Raise `Unsupported` for a version that lacks it, by a public mark and never by number."""

    def require_tools(self, device: Device) -> None:
        """Raise `Unequipped` where the machine lacks something."""

    def accommodations(self, made: tuple[str, ...], device: Device) -> tuple[str, ...]:
        """With what it changes in DeepSpeed's surroundings."""
        return made

    def drops(self) -> Iterable[Drop]:
        """What `--explain` may try without, beyond options and settings."""
        return ()

    # --- In a rank, while it is set up ---

    def prepare(self) -> None:
        """Before the model is built."""

    def build_model(self, inner: BuildModel) -> nn.Module:
        return inner()

    def adapt_for_ddp(self, model: Any) -> None:
        """The one hook that runs under plain PyTorch, where there is no `rank`."""

    def initialize(self, arguments: dict[str, Any]) -> None:
        """Change the arguments of `deepspeed.initialize`."""

    def start(self) -> None:
        """Once the engine is there."""

    # --- In a rank's loop. A hook that takes `inner` returns what runs in its place. ---

    def feed(self, batch: Batch) -> Batch:
        """This rank's inputs for a replica's batch. It is not timed."""
        return batch

    def before_step(self, batch: Batch) -> None:
        """Between steps. `batch` is the first of the step to come."""

    def forward(self, inner: Forward) -> Forward:
        return inner

    def backward(self, inner: Backward) -> Backward:
        return inner

    def micro_batch(self, inner: MicroBatch) -> MicroBatch:
        return inner

    def accumulating(self) -> Callable[[], contextlib.AbstractContextManager[Any]] | None:
        """What all the micro-batches of a step run inside."""
        return None

    def before_update(self) -> None:
        """After a step's last backward pass."""

    def step(self, inner: Step) -> Step:
        return inner

    # --- In a rank of the judged run ---

    def begin_judged_run(self) -> None:
        """Before the state is first read."""

    def saw_step(self, results: list[Result]) -> None:
        """After each step, and with no results before the first."""

    def leap(self, engine: Any) -> None:
        """Once the engine's counts have been moved ahead, before the late steps."""

    def reading_state(self) -> contextlib.AbstractContextManager[Any]:
        """What the optimizer's moments are read inside."""
        return contextlib.nullcontext()

    def report(self, view: RankView) -> None:
        """Add what the reference needs to know of this rank's step."""

    def proofs(self) -> Iterable[Claim]:
        """DeepSpeed can fall back with only a log line, and a fallback trains correctly."""
        return ()

    def effects(self) -> Iterable[Effect]:
        """What its options were seen to do."""
        return ()

    def end_judged_run(self, trained: Snapshot, checker: Checker) -> None:
        """After the proofs. Only rank 0's snapshot holds anything."""

    # --- In the coordinator ---

    def options_to_prove(self) -> Iterable[str]:
        """The record lists each of these as unproven, unless some feature's effect shows it."""
        return ()

    def sequels(self, steps: Sequence[StepFacts]) -> Iterable[tuple[str, Training]]:
        """Further trainings to judge, each with a label, for what the steps of the first could not show."""
        return ()

    def traffic_proofs(self, traffic: Traffic) -> Iterable[Claim]:
        return ()

    def ratios(self, metrics: Metrics, ranks: int) -> dict[str, float]:
        """Measured over what its laws predict, as fields of `Metrics`."""
        return {}

    def broken_bounds(self, metrics: Metrics, config: dict[str, Any]) -> Iterable[Fault]:
        return ()
