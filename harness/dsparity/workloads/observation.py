"""Runs a training while reading out its whole state after each step."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dsparity.parity.snapshot import RankView, Snapshot
from dsparity.workloads.trainer import Result, Trainer


def observe(trainer: Trainer, on_step: Callable[[list[Result]], None]) -> Iterator[Snapshot]:
    """The state before the first step and after each. Only rank 0's snapshots hold anything."""
    group = trainer.context.group
    start: dict[str, int] | None = None
    stepped = False
    for step in range(trainer.training.steps + 1):
        results = trainer.next_step()() if step else []
        on_step(results)
        snapshot, checksums = Snapshot(), {}
        for name, working, master in trainer.weights():
            checksums[name] = _checksum(working) + _checksum(master)
            if group.rank == 0:
                snapshot.weights[name], snapshot.masters[name] = _copy(working), _copy(master)
        start = start or checksums
        # An optimizer has no moments to read before its first applied step. Reading is collective, so all must agree.
        stepped = stepped or group.any(checksums != start)
        for name, first, second in trainer.moments() if stepped else ():
            if group.rank == 0:
                snapshot.first[name], snapshot.second[name] = _copy(first), _copy(second)
        snapshot.ranks = group.gather(
            RankView([_copy(loss) for loss, _ in results], [_copy(out) for _, out in results], checksums)
        )
        yield snapshot


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)


def _checksum(tensor: Tensor) -> int:
    """Of the bits, weighted by position so that shards in the wrong order show."""
    bits = tensor.detach().flatten().view(torch.int16 if tensor.element_size() == 2 else torch.int32).long()
    return int((bits * torch.arange(1, len(bits) + 1, device=bits.device)).sum().item())
