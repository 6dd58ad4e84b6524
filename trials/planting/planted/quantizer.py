"""Stands in for ZeRO++'s CUDA kernels, so that the rest of its path can run on a CPU. It takes one GPU a node."""

import sys

import torch
from torch import Tensor


class Kernels:
    Symmetric = None

    def __init__(self, most: int) -> None:
        """No integer is larger than `most`. A sound kernel uses all that its bits hold."""
        self._most = most

    def quantize(self, values: Tensor, groups: int, bits: int, *_: object) -> tuple[Tensor, Tensor]:
        rows = values.float().reshape(groups, -1)
        steps = rows.abs().amax(1, keepdim=True) / min(self._most, 2 ** (bits - 1) - 1)
        whole = (rows / steps.clamp(min=1e-30)).round().to(torch.int8)
        if bits == 8:
            return whole.view(values.shape), steps.flatten()
        high, low = whole.view(-1, 2).unbind(1)
        return high << 4 | low & 15, steps

    def dequantize(self, packed: Tensor, steps: Tensor, groups: int, bits: int, *_: object) -> Tensor:
        whole = packed if bits == 8 else torch.stack([packed >> 4, packed << 4 >> 4], 1).flatten()
        return (whole.reshape(groups, -1) * steps.view(groups, 1)).half().view(whole.shape)

    swizzle_quant = quantize

    def quantized_reduction(self, packed: Tensor, steps: Tensor, *_: object) -> tuple[Tensor, Tensor]:
        return packed, steps


def install(most: int) -> None:
    kernels = Kernels(most)
    vars(sys.modules["deepspeed.runtime.comm.coalesced_collectives"])["quantizer_module"] = kernels
    sys.modules["deepspeed.runtime.zero.weight_quantizer"].ZeROWeightQuantizer.backend_module = kernels
