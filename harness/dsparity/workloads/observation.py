"""Runs a training while reading out its whole state after each step."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dsparity.parity.snapshot import Snapshot
from dsparity.workloads.trainer import Result, Trainer, copy


def observe(trainer: Trainer, steps: range, on_step: Callable[[list[Result]], None]) -> Iterator[Snapshot]:
    """The state after each of the steps, of which 0 is the start. Only rank 0's snapshots hold anything."""
    group = trainer.context.group
    for step in steps:
        results = trainer.next_step()() if step else []
        on_step(results)
        snapshot, checksums = Snapshot(), {}
        for name, working, master in trainer.weights():
            checksums[name] = _checksum(working) + _checksum(master)
            if group.rank == 0:
                snapshot.weights[name], snapshot.masters[name] = copy(working), copy(master)
        # Reading is collective, so all must agree that there is something to read.
        for name, moments in trainer.moments() if step and not group.any(not trainer.has_stepped) else ():
            for kept, moment in zip(
                (snapshot.first, snapshot.second), moments if group.rank == 0 else (), strict=False
            ):
                kept[name] = copy(moment)
        snapshot.ranks = group.gather(trainer.view(results, checksums))
        yield snapshot


def _checksum(tensor: Tensor) -> int:
    """Of the bits, weighted by position so that shards in the wrong order show."""
    bits = tensor.detach().flatten().view(torch.int16 if tensor.element_size() == 2 else torch.int32).long()
    return int((bits * torch.arange(1, len(bits) + 1, device=bits.device)).sum().item())
