"""Which elements of the reference's tensors a rank holds, and the whole tensors again from every rank's.

A rank's slices are recognised by their values, so nothing here rests on DeepSpeed's account of how it cut them.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Piece:
    #: The reference's name for the tensor.
    name: str
    #: The whole tensor's shape, and each element's place in it: -1 for one that has none. Left out for all of a tensor.
    shape: tuple[int, ...] = ()
    #: Not a tensor, which the meters would count.
    places: np.ndarray | None = None


def locate(own: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> dict[str, Piece]:
    """A piece for each of `own`. `given` are the tensors that they were cut from, which have no two rows alike."""
    renamed = {name: tensor for name, tensor in given.items() if name not in own}
    found: dict[str, Piece] = {}
    for name, tensor in sorted(own.items(), key=lambda item: -item[1].dim()):
        if name in given and tensor.shape == given[name].shape:
            found[name] = Piece(name)
        elif tensor.dim() > 1:
            found[name] = _by_lines(name, tensor, {name: given[name]} if name in given else renamed)
        else:
            found[name] = _like_its_weight(name, tensor, given, found.get(f"{name.rpartition('.')[0]}.weight"))
    return found


def joined(parts: Iterable[tuple[Piece, Tensor]]) -> Tensor:
    """Where two hold the same element, the later counts. One that none holds is 0."""
    whole = None
    for piece, part in parts:
        if piece.places is None:
            whole = part.clone()
            continue
        whole = part.new_zeros(piece.shape) if whole is None else whole
        places = torch.from_numpy(piece.places).flatten()
        whole.view(-1)[places[places >= 0]] = part.flatten()[places >= 0]
    assert whole is not None
    return whole


def _by_lines(name: str, tensor: Tensor, sources: Mapping[str, Tensor]) -> Piece:
    """Its rows or its columns are rows or columns of one of the sources."""
    values, best = _values(tensor), None
    for source, whole in sources.items():
        everything = np.arange(whole.numel()).reshape(whole.shape)
        for own_axis, axis in ((-1, -1), (-2, -2), (-1, -2), (-2, -1)) if whole.dim() > 1 else ():
            if whole.shape[axis] != tensor.shape[own_axis]:
                continue
            known = dict(zip(map(bytes, _lines(_values(whole), axis)), _lines(everything, axis), strict=True))
            nowhere = np.full(whole.shape[axis], -1)
            lines = np.array([known.get(bytes(line), nowhere) for line in _lines(values, own_axis)], dtype=np.int64)
            places = lines.reshape(values.swapaxes(own_axis, -1).shape).swapaxes(own_axis, -1).copy()
            if (places >= 0).all():
                return Piece(source, tuple(whole.shape), places)
            if (places >= 0).any():
                best = Piece(source, tuple(whole.shape), places)
    return best or _lost(name, tensor, sources)


def _like_its_weight(name: str, bias: Tensor, given: Mapping[str, Tensor], weight: Piece | None) -> Piece:
    """A bias has too few values to be known by them."""
    if name in given and weight and weight.places is not None and weight.places.ndim == 2:
        rows, columns = np.divmod(weight.places, weight.shape[1])
        for places in (rows[:, :1], columns[:1], rows[:1], columns[:, :1]):
            inside = places.size == bias.numel() and places.max(initial=0) < len(given[name])
            if inside and np.array_equal(_values(given[name])[places.flatten()], _values(bias)):
                return Piece(name, tuple(given[name].shape), places.flatten())
    return _lost(name, bias, given)


def _lost(name: str, tensor: Tensor, sources: Mapping[str, Tensor]) -> Piece:
    return Piece(name, tuple(sources.get(name, tensor).shape), np.full(tensor.shape, -1))


def _values(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def _lines(array: np.ndarray, axis: int) -> np.ndarray:
    turned = array.swapaxes(axis, -1)
    return np.ascontiguousarray(turned).reshape(math.prod(turned.shape[:-1]), turned.shape[-1])
