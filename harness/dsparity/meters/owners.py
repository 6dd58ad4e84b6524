"""Which function made the tensors that are alive at a step's peak of memory."""

import weakref
from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dsparity.meters import places
from dsparity.meters.places import Place


class Owners(TorchDispatchMode):
    """It knows only the tensors that are made inside its block."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._live, self._known = Counter[Place](), set[int]()
        #: Bytes. Clear it to look for a later peak.
        self.at_peak = Counter[Place]()

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_meta
            if plain and id(storage := tensor.untyped_storage()) not in self._known:
                place = places.here()
                self._known.add(id(storage))
                self._live[place] += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage), place, storage.nbytes())
        if self._live.total() > self.at_peak.total():
            self.at_peak = self._live.copy()
        return result

    def _release(self, key: int, place: Place, size: int) -> None:
        self._known.discard(key)
        self._live[place] -= size
