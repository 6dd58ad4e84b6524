"""Makes whole what the ranks of a mesh divide among them. Every rank must call these."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch.distributed as dist
from torch import Tensor

from dsparity.parity import pieces
from dsparity.parity.snapshot import copy
from dsparity.schemas.mesh import Layout
from dsparity.training.features.hooks import RankState, Result

Named = tuple[str, list[Tensor]]


def tensors(own: Iterable[Named], rank: RankState) -> Iterator[Named]:
    """A rank's own elements count over another's, so ranks that should agree and do not get different wholes."""
    if not rank.pieces:
        yield from own
        return
    held = [(rank.pieces.get(name, pieces.Piece(name)), list(map(copy, found))) for name, found in own]
    parts: dict[str, list[tuple[pieces.Piece, list[Tensor]]]] = {}
    for theirs in (*reversed(_of_all_ranks(held, rank)), held):
        for piece, found in theirs:
            parts.setdefault(piece.name, []).append((piece, found))
    for name in (name for name in rank.names if name in parts):
        count = min(len(found) for _, found in parts[name])
        yield name, [pieces.joined((piece, found[index]) for piece, found in parts[name]) for index in range(count)]


def results(own: list[Result], layout: Layout | None, rank: RankState) -> list[Result]:
    """Slices are judged where they are. Results that one rank has all of are given to its peers."""
    if layout is None or layout.dim is not None:
        return own
    everyone = _of_all_ranks([(copy(loss), copy(output)) for loss, output in own], rank)
    return [result for peer in rank.mesh.peers(rank.group.rank, layout.axis) for result in everyone[peer]]


def _of_all_ranks(value: Any, rank: RankState) -> list[Any]:
    everyone: list[Any] = [None] * rank.group.size
    dist.all_gather_object(everyone, value, group=rank.group.side)
    return everyone
