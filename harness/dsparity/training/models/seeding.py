"""Random numbers that every process draws alike."""

import hashlib

import torch
from torch import Tensor, nn


def seeded(model: nn.Module, seed: int) -> nn.Module:
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(seeded_weight(name, parameter.shape, seed))
    return model


def seeded_weight(name: str, shape: torch.Size, seed: int) -> Tensor:
    """Depends on the name and the seed alone, so every process and every way of building the model agrees.

    Signals keep their size from layer to layer, so no gradient vanishes. Norm weights stay under 0.5, where a
    bf16 master weight is fine enough to show an update.
    """
    noise = torch.randn(shape, generator=generator(seed, name))
    if len(shape) > 1:
        return exact_in_16_bits(noise * (1.5 / shape[-1]) ** 0.5)
    return exact_in_16_bits(0.4 + 0.02 * noise if "norm" in name else 0.1 * noise)


def exact_in_16_bits(tensor: Tensor) -> Tensor:
    """Rounded so that bf16 and fp16 both hold it exactly, and every recipe starts from the same numbers."""
    return tensor.bfloat16().half().to(tensor.dtype)


def generator(*key: object) -> torch.Generator:
    return torch.Generator().manual_seed(int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7]))
