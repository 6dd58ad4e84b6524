"""A run's state after each step, and its passage from rank 0 to the process that judges it."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import torch
from torch import Tensor

from dsparity.parity.choices import Choice
from dsparity.schemas.mesh import Mesh
from dsparity.storage.files import write_whole

_POLL_SECONDS = 0.005


@dataclass
class RankView:
    """What one rank saw in a step."""

    #: One for each micro-batch.
    losses: list[Tensor]
    outputs: list[Tensor]
    #: A checksum of each of its working and master weights.
    checksums: dict[str, int]
    loss_scale: float | None = None
    #: What the engine's accessors gave, where the loop reads them.
    gradients: dict[str, Tensor] = field(default_factory=dict)
    gradient_norm: float | None = None
    #: The engine's own counts of its steps, and of those that it skipped.
    counts: tuple[int, int] | None = None
    #: Its first moments, where the ranks' weights have just parted.
    first: dict[str, Tensor] = field(default_factory=dict)
    #: What its forward passes chose, where rounding may have decided.
    choices: list[Choice] = field(default_factory=list)


@dataclass
class Snapshot:
    """Whole tensors on the CPU, by parameter name. The moments are empty until a step has been applied."""

    weights: dict[str, Tensor] = field(default_factory=dict)
    masters: dict[str, Tensor] = field(default_factory=dict)
    first: dict[str, Tensor] = field(default_factory=dict)
    second: dict[str, Tensor] = field(default_factory=dict)
    #: Rank 0's.
    buffers: dict[str, Tensor] = field(default_factory=dict)
    ranks: list[RankView] = field(default_factory=list)
    #: The sizes of their mesh, which may change when a training resumes.
    axes: dict[str, int] = field(default_factory=dict)
    #: How many steps the loop has had the engine count without taking them.
    leapt: int = 0

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.axes)

    @property
    def replicas(self) -> int:
        return len(self.ranks) // self.mesh.replica_ranks


def wait_until_taken(folder: Path, step: int) -> None:
    """Before the next is handed over, since all of a large model's snapshots together could fill the disk."""
    while _path(folder, step).exists() and not _taker_has_ended(folder):
        time.sleep(_POLL_SECONDS)


def hand_over(snapshot: Snapshot, folder: Path, step: int) -> None:
    if _taker_has_ended(folder):
        return
    partial = _path(folder, step).with_suffix(".partial")
    try:
        torch.save(snapshot, partial)
    except RuntimeError as error:  # how torch reports a full disk
        raise OSError(f"cannot write a snapshot: {error}") from error
    partial.rename(_path(folder, step))


def take(folder: Path, steps: int, ended: Path) -> Iterator[Snapshot]:
    """The snapshots from before the first step to after the last, as they come, or until `ended` exists.

    Call `taking` first.
    """
    for step in range(steps + 1):
        while not _path(folder, step).exists():
            if ended.exists() and not _path(folder, step).exists():
                return
            time.sleep(_POLL_SECONDS)
        snapshot = torch.load(_path(folder, step), mmap=True, weights_only=False)  # our own ranks wrote it
        _path(folder, step).unlink()
        yield snapshot


def taking(folder: Path) -> None:
    """Make this process known as the taker, so that rank 0 does not wait for it after it has died."""
    write_whole(folder / "taker.pid", str(os.getpid()))


def _taker_has_ended(folder: Path) -> bool:
    file = folder / "taker.pid"
    return file.exists() and not psutil.pid_exists(int(file.read_text()))


def _path(folder: Path, step: int) -> Path:
    return folder / f"step-{step}.snapshot"


def copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)
