"""ZeRO++'s quantized weights and gradients. The yardstick rounds to the same formats, with their widest steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsparity.schemas.training import Training
from dsparity.schemas.trait import Trait, zero
from dsparity.schemas.verdict import Effect
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor

_WEIGHTS, _GRADIENTS = "zero_quantized_weights", "zero_quantized_gradients"
_WEIGHT_BITS, _GRADIENT_BITS = 8, 4


def _lossy(name: str, key: str) -> Trait:
    change = {"settings": zero(**{key: True}), "lossy": True}
    # The quantizer has no CPU kernels.
    return Trait(name, f"ZeRO++: {key}", change, excluded="it is lossy", tried_with=("stage3 fp16",), cuda_only=True)


class Quantizing(Hooks):
    def prepare(self) -> None:
        """DeepSpeed quantizes gradients only across nodes, which it counts as the ranks over a node's GPUs."""
        from deepspeed.accelerator import get_accelerator

        if _has(self.training, _GRADIENTS):
            get_accelerator().device_count = lambda: 1

    def evidence(self) -> Iterator[Effect]:
        """Unquantized, they would pass all the more easily."""
        in_bytes = {one.operation for step in self.rank.collectives for one in step if one.dtype == "int8"}
        required = self.rank.group.size > 1 and bool(self.rank.collectives)
        for key, operation, statement in (
            (_WEIGHTS, "all_gather", "weights were gathered as integers"),
            (_GRADIENTS, "all_to_all", "gradients were exchanged as integers"),
        ):
            if _has(self.training, key):
                shown = operation in in_bytes
                yield Effect(option=f"zero_optimization.{key}", statement=statement, shown=shown, required=required)


class Rounding(Expects):
    knows_rounding = True

    def rounded_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        if not _has(self.training, _WEIGHTS):
            return weights
        # Tensors that are gathered together may share a block, and so its scale.
        largest = max(weight.abs().max().item() for weight in weights.values())
        return {name: _quantized(weight, largest, _WEIGHT_BITS) for name, weight in weights.items()}

    def rounded_gradient(self, gradient: Tensor) -> Tensor:
        if not (_has(self.training, _GRADIENTS) and gradient.isfinite().all()):
            return gradient
        return _quantized(gradient, gradient.abs().max().item(), _GRADIENT_BITS)


def _has(training: Training, key: str) -> bool:
    return training.stage == 3 and bool(training.settings.get(f"zero_optimization.{key}"))


def _quantized(tensor: Tensor, largest: float, bits: int) -> Tensor:
    step = largest / (2 ** (bits - 1) - 1) or 1.0
    return ((tensor.float() / step).round() * step).to(tensor.dtype)


FEATURES = (
    Feature(
        when=lambda training: _has(training, _WEIGHTS) or _has(training, _GRADIENTS),
        related=(_lossy("quantized-weights", _WEIGHTS), _lossy("quantized-gradients", _GRADIENTS)),
        hooks=Quantizing,
        expects=Rounding,
    ),
    Feature(
        when=lambda training: _has(training, _GRADIENTS),
        accommodations=lambda *_: ["DeepSpeed is told that each node has one GPU"],
        exempt=(Invariant.GRADIENTS_REDUCED,),  # they go one by one, and a matrix packed, by all-to-all
    ),
)
