"""DeepSpeed's ways to take a language model's loss without holding all its logits."""

from collections.abc import Callable

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from dsparity.parity.dtypes import FP32_ROUNDOFF
from dsparity.parity.rule import Checker, Triple
from dsparity.schemas.models import IGNORED
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.models import seeding
from dsparity.training.probes.probe import ProbeWork
from dsparity.versions import marks

#: Neither the tiles nor the ranks divide these evenly.
_BATCH, _LENGTH, _HIDDEN, _VOCABULARY, _TILES = 2, 11, 16, 37, 3
_SHAPES = {"hidden": (_BATCH, _LENGTH, _HIDDEN), "head.weight": (_VOCABULARY, _HIDDEN), "head.bias": (_VOCABULARY,)}
_TILING = "runtime/sequence_parallel/ulysses_sp.py"
_MARKS = {
    "tiled": (_TILING, "TiledFusedLogitsLoss"),
    "sequence-tiled": (_TILING, "sequence_tiled_compute"),
    "vocabulary": ("sequence/cross_entropy.py", "vocab_parallel_cross_entropy"),
    "fused-vocabulary": ("sequence/linear_cross_entropy.py", "vocab_parallel_linear_cross_entropy"),
    "divided-rows": ("sequence/cross_entropy.py", "VocabParallelCrossEntropyLoss"),
    "gathered-rows": ("sequence/cross_entropy.py", "vocab_sequence_parallel_cross_entropy"),
    "fused-rows": ("sequence/linear_cross_entropy.py", "vocab_parallel_linear_cross_entropy"),
}


class Loss(ProbeWork):
    """Forward and backward. `weight` multiplies the loss before backward, as accumulation and loss scaling do."""

    def __init__(self, context: Context, method: str, reduction: str, weight: float) -> None:
        marks.require_name(context.tree, *_MARKS[method])
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
        self._group, self._method, self._reduction, self._weight = context.group, method, reduction, weight
        self._whole = {
            name: seeding.seeded_weight(name, torch.Size(size), context.seed) for name, size in _SHAPES.items()
        }
        source = torch.Generator().manual_seed(context.seed)
        labels = torch.randint(_VOCABULARY, (_BATCH, _LENGTH), generator=source)
        labels[0, :3] = IGNORED
        self._labels, self._rows = labels.to(context.group.device), torch.arange(_VOCABULARY)
        if method.endswith("vocabulary"):
            self._rows = self._rows.tensor_split(context.group.size)[context.group.rank]

    def next_step(self) -> Callable[[], dict[str, Tensor | None]]:
        own = {
            name: self._own(name, one).to(self._group.device, copy=True).requires_grad_()
            for name, one in self._whole.items()
        }

        def step() -> dict[str, Tensor | None]:
            loss = self._loss(*own.values())
            (self._weight * loss).sum().backward()
            if self._method == "vocabulary":  # a column-parallel layer would add these up
                dist.all_reduce(own["hidden"].grad)
            for one in own.values() if self._method.endswith("rows") else ():  # as the engine would
                dist.all_reduce(one.grad)
            return {"": loss} | {name: one.grad for name, one in own.items()}

        return step

    def check(self, checker: Checker) -> list[Claim]:
        found, exact, rounded = self.next_step()(), self._plain(torch.float64), self._plain(torch.float32)
        triples = {name: Triple(one, exact[name], rounded[name]) for name, one in found.items()}
        checker.compare("loss", {f"rank {self._group.rank}": triples.pop("")}, FP32_ROUNDOFF)
        checker.compare("gradient", triples, FP32_ROUNDOFF)
        return []

    def _loss(self, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        def of_tile(hidden: Tensor, labels: Tensor) -> Tensor:
            return _cross_entropy(F.linear(hidden, weight, bias), labels, "sum")

        if self._method.endswith("rows"):
            return self._of_own_row(hidden, weight, bias)
        bounds = {"vocab_start_index": int(self._rows[0]), "vocab_end_index": int(self._rows[-1]) + 1}
        divided = {"tp_group": dist.group.WORLD, "reduction": self._reduction, **bounds}
        if self._method == "vocabulary":
            from deepspeed.sequence.cross_entropy import vocab_parallel_cross_entropy

            return vocab_parallel_cross_entropy(F.linear(hidden, weight, bias), self._labels, **divided)
        if self._method == "fused-vocabulary":
            from deepspeed.sequence.linear_cross_entropy import vocab_parallel_linear_cross_entropy

            return vocab_parallel_linear_cross_entropy(hidden, weight, self._labels, bias, chunk_size=5, **divided)
        from deepspeed.runtime.sequence_parallel import ulysses_sp

        if self._method == "tiled":
            return ulysses_sp.TiledFusedLogitsLoss.apply(
                lambda _, *tile: of_tile(*tile), None, hidden, self._labels, None, _TILES, [weight, bias], "sum"
            )
        tiled = {"hidden": hidden, "labels": self._labels}
        return ulysses_sp.sequence_tiled_compute(
            of_tile, _LENGTH, _TILES, tiled, {}, "hidden", [weight, bias], 0, "sum"
        )

    def _of_own_row(self, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """These take the first dimension for the sequence. Each of the two ranks has one row of it."""
        from deepspeed.sequence import cross_entropy

        hidden, labels = (one.narrow(0, self._group.rank, 1) for one in (hidden, self._labels))
        divided = {"sp_group": dist.group.WORLD, "reduction": self._reduction}
        if self._method == "fused-rows":
            from deepspeed.sequence.linear_cross_entropy import vocab_parallel_linear_cross_entropy

            return vocab_parallel_linear_cross_entropy(hidden, weight, labels, bias, **divided)
        logits = F.linear(hidden, weight, bias)
        if self._method == "gathered-rows":
            return cross_entropy.vocab_sequence_parallel_cross_entropy(logits, labels, dist.group.WORLD)
        return cross_entropy.VocabParallelCrossEntropyLoss(**divided)(logits, labels)

    def _plain(self, dtype: torch.dtype) -> dict[str, Tensor]:
        whole = {
            name: one.to(self._group.device, dtype, copy=True).requires_grad_() for name, one in self._whole.items()
        }
        loss = _cross_entropy(F.linear(*whole.values()), self._labels, self._reduction)
        gradients = torch.autograd.grad((self._weight * loss).sum(), list(whole.values()))
        return {"": loss} | {name: self._own(name, one) for name, one in zip(whole, gradients, strict=True)}

    def _own(self, name: str, whole: Tensor) -> Tensor:
        return whole if name == "hidden" else whole[self._rows]


def _cross_entropy(logits: Tensor, labels: Tensor, reduction: str) -> Tensor:
    return F.cross_entropy(logits.movedim(-1, 1), labels, ignore_index=IGNORED, reduction=reduction)
