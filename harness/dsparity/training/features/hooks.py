"""What a feature does in a rank. By default a hook does nothing."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import Batch, MicroBatches
from dsparity.schemas.mesh import Mesh
from dsparity.schemas.training import Segment, Training
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.expectations import Invariant

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from dsparity.meters.traffic import Collective
    from dsparity.parity.pieces import Piece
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


def plain_forward(model: Callable[..., Result], batch: Batch) -> tuple[Tensor, Result]:
    loss, output = model(**batch)
    return loss, (loss.detach().clone(), output.detach())


def overrides(kind: type, base: type) -> set[str]:
    names = [name for name in vars(base) if not name.startswith("_")]
    return {name for name in names if getattr(kind, name) is not getattr(base, name)}


@dataclass
class RankState:
    """What one rank has of a training. The engine's loop fills it in as it goes, and the features share it."""

    training: Training
    config: dict[str, Any]
    segment: Segment
    group: Group
    mesh: Mesh
    #: Shared by all the ranks and segments of the scenario.
    folder: Path
    seed: int
    #: Given a seed, or None for the weights that its constructor gives.
    make_model: Callable[[int | None], Any]
    make_optimizer: Callable[[Any], Optimizer]
    #: The keys of the optimizer's state for a tensor.
    moments: tuple[str, ...]
    batches: MicroBatches
    #: False in a run that is only timed or metered.
    judged: bool = True
    exempt: frozenset[Invariant] = frozenset()

    compile_options: dict[str, Any] = field(default_factory=dict)
    #: Other arguments than the usual ones for a resume's `save_checkpoint` and `load_checkpoint`.
    saving: dict[str, Any] = field(default_factory=dict)
    loading: dict[str, Any] = field(default_factory=dict)
    model: Any = None
    engine: Any = None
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
    #: How many steps the engine has counted without taking them.
    leapt: int = 0
    #: Those of each judged step so far. There are none in a training that compiles.
    collectives: list[list[Collective]] = field(default_factory=list)

    @property
    def weight_seed(self) -> int:
        """A segment that resumes starts from other weights, so that it can be right only by loading."""
        return self.seed + (self.segment.first > 0)

    def empty_folder(self, name: str) -> Path:
        """Every rank must ask. DeepSpeed would take up the files that an earlier launch had left there."""
        if self.group.rank == 0:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        self.group.barrier()
        return self.folder / name


class Hooks:
    """They run in the order of `registry.py`. One that takes `inner` returns what runs in its place."""

    #: False where the loop calls the engine's `step` once, and not after every micro-batch.
    steps_each_micro_batch = True
    #: Set once `deepspeed.initialize` has returned.
    engine: Any

    def __init__(self, rank: RankState) -> None:
        self.rank, self.training, self.mesh, self.exempt = rank, rank.training, rank.mesh, rank.exempt

    # --- While the rank is set up ---

    def prepare(self) -> None:
        """Before the model is built."""

    def build_model(self, inner: BuildModel) -> nn.Module:
        return inner()

    def initialize(self, arguments: dict[str, Any]) -> None:
        """Change the arguments of `deepspeed.initialize`."""

    def start(self) -> None:
        """Once the engine is there."""

    # --- In each step ---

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

    def before_update(self) -> None:
        """After a step's last backward pass."""

    def step(self, inner: Step) -> Step:
        return inner

    # --- In the judged run only ---

    def begin_judged_run(self) -> None:
        """Before the state is first read."""

    def saw_step(self, results: list[Result]) -> None:
        """After each step, and with no results before the first."""

    def leap(self) -> None:
        """Once the engine's counts have been moved ahead, before the late steps."""

    def reading_state(self) -> contextlib.AbstractContextManager[Any]:
        """What the optimizer's moments are read inside."""
        return contextlib.nullcontext()

    def report(self, view: RankView) -> None:
        """Add what the reference needs to know of this rank's step."""

    def evidence(self) -> Iterable[Claim | Effect]:
        """That it ran and its options acted. DeepSpeed can fall back with only a log line, and train correctly."""
        return ()

    def end_judged_run(self, trained: Snapshot, checker: Checker) -> None:
        """After the evidence. Only rank 0's snapshot holds anything."""
