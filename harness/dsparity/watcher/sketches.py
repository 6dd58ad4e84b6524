"""Folds a tensor into a few numbers that keep its distances from other tensors.

A sketch is a fixed random projection, so it is linear: the sketches of a tensor's shards add up to the tensor's, and
those of gradients to their sum's. The projection is a product of one by row and one by column, which takes one pass.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsparity.capture import shards

#: `LENGTH` projections, and then the exact sum of squares.
Sketch = NDArray[np.float64]
LENGTH = 32

#: A prime, so that no matrix's rows line up with it.
_WIDTH = 1021
_PERIOD, _DIRECTIONS = 2**16, 4
#: Rows at a time: what stays in a core's cache, or keeps a GPU busy.
_ROWS_ON_CPU, _ROWS_ON_GPU = 2**7, 2**12
_SAMPLED, _AT_EACH_END = 896, 64


class Part(NamedTuple):
    """The sketch of one rank's span of a tensor."""

    span: shards.Span
    sketch: Sketch


def projected(values: Tensor, start: int = 0, dtype: torch.dtype | None = None, *, finite: bool = False) -> Tensor:
    """A sketch on the device, so that nothing waits for it. `start` is the place of `values` in their whole tensor.

    They are first rounded to `dtype`. With `finite`, infinities and NaN count as plain numbers. It is computed in
    float64, which neither autocast nor TF32 touches.
    """
    flat = (values.to_dense() if values.is_sparse else values).detach().reshape(-1)
    by_row, by_column = _projections(flat.device)
    length = _WIDTH * (_ROWS_ON_CPU if flat.device.type == "cpu" else _ROWS_ON_GPU)
    folded, squares, end = by_row.new_zeros(_DIRECTIONS, _WIDTH), by_row.new_zeros(1), start + len(flat)
    room = by_row.new_empty(min(length, len(flat) + 2 * _WIDTH))
    while start < end:
        stop = min((start // length + 1) * length, end)
        piece, flat = flat[: stop - start], flat[stop - start :]
        row, lead = divmod(start, _WIDTH)
        rows = -(-(lead + len(piece)) // _WIDTH)
        block = room[: rows * _WIDTH]
        if len(piece) < len(block):
            block.zero_()
        block[lead : lead + len(piece)] = piece.to(dtype) if dtype and piece.is_floating_point() else piece
        if finite:
            block.nan_to_num_(3.0, 5.0, -5.0)
        folded.addmm_(by_row[row % _PERIOD :][:rows].t(), block.view(rows, _WIDTH))
        squares += block.dot(block)
        start = stop
    return torch.cat([folded.view(-1) @ by_column, squares])


def fingerprint(values: Tensor, start: int = 0, dtype: torch.dtype | None = None) -> Sketch:
    """A sketch to compare with `same`."""
    return projected(values, start, dtype, finite=True).cpu().numpy()


def held_part(tensor: Tensor, dtype: torch.dtype | None = None) -> Part | None:
    """Of a working weight or a buffer. None where its values are not in memory."""
    if (values := shards.held(tensor)) is None:
        return None
    span = shards.span_of(tensor)
    return Part(span, fingerprint(values, span.start, dtype))


def wholes(parts: Iterable[Part | None], size: int) -> dict[int, Sketch]:
    """The sketch of each copy that the parts make up in full, by its lowest rank."""
    by_copy = defaultdict(list)
    for part in filter(None, parts):
        by_copy[part.span.copy].append(part)
    return {
        copy: np.sum([one.sketch for one in own], axis=0)
        for copy, own in by_copy.items()
        if sum(one.span.count for one in own) == size
    }


def norm(sketch: Sketch) -> float:
    """An estimate of the tensor's, which also holds for sums and differences of sketches."""
    return float(np.linalg.norm(sketch[:LENGTH]))


def same(one: Sketch, other: Sketch) -> bool:
    """But for the order in which the sketches were summed."""
    return norm(one - other) <= 1e-12 * max(one[LENGTH], other[LENGTH]) ** 0.5


def relative(one: Sketch, wanted: Sketch) -> float:
    return norm(one - wanted) / (norm(wanted) or norm(one) or 1.0)


def positions(count: int, turn: int) -> NDArray[np.int64]:
    """A sample of a span: both ends, and an even spread that each turn moves on."""
    if count <= _SAMPLED + 2 * _AT_EACH_END:
        return np.arange(count)
    spread = (np.arange(_SAMPLED) * count // _SAMPLED + np.arange(_SAMPLED) % 61 + turn * _WIDTH) % count
    return np.concatenate([np.arange(_AT_EACH_END), spread, np.arange(count - _AT_EACH_END, count)])


def sample(values: Tensor, at: NDArray[np.int64]) -> NDArray[np.float32]:
    flat = (values.to_dense() if values.is_sparse else values).detach().reshape(-1)
    return flat[torch.from_numpy(at).to(flat.device)].float().cpu().numpy()


@functools.cache
def _projections(device: torch.device) -> tuple[Tensor, Tensor]:
    """The same on every rank, and from a generator of their own. Both keep a norm on average."""
    random = np.random.RandomState(0)
    by_row = random.standard_normal((_PERIOD, _DIRECTIONS))
    by_row /= np.linalg.norm(by_row, axis=1, keepdims=True)
    by_column = random.standard_normal((_DIRECTIONS * _WIDTH, LENGTH)) / LENGTH**0.5
    return torch.from_numpy(by_row).to(device), torch.from_numpy(by_column).to(device)
