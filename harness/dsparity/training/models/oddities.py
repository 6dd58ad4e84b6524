"""Layers with awkward parameters, which `Blocks` has as options."""

from typing import Any

import torch
from torch import Tensor, nn

from dsparity.schemas.models import Blocks


class Delegating(nn.Module):
    """Passes on the attributes that it lacks, as PEFT's wrappers do."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self._modules["inner"], name)

    def forward(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(hidden_BSW)


class Oddities(nn.Module):
    def __init__(self, spec: Blocks) -> None:
        super().__init__()
        self._options = spec.options
        width = spec.sizes[1]
        if "empty" in self._options:
            self.nothing = nn.Parameter(torch.zeros(0, width))
        if "one-element" in self._options:
            self.shift = nn.Parameter(torch.zeros(1))
        if "transposed" in self._options:
            self.turned = nn.Parameter(torch.zeros(width, 3).t())
        if "channels-last" in self._options:
            self.kernel = nn.Conv2d(width, width, (1, 3), padding="same", bias=False)
            self.kernel.weight.data = self.kernel.weight.data.contiguous(memory_format=torch.channels_last)
        if "parameter-list" in self._options:
            self.offsets = nn.ParameterList(torch.zeros(width) for _ in range(2))
        if "delegating" in self._options:
            self.wrapped = Delegating(nn.Linear(width, width))
        if "in-place" in self._options:
            self.overwritten = nn.Linear(width, width)
        if "bf16-base" in self._options:
            self.base = nn.Linear(width, width, bias=False).requires_grad_(False)

    def forward(self, hidden_BSW: Tensor) -> Tensor:
        if "empty" in self._options:
            hidden_BSW = hidden_BSW + hidden_BSW @ self.nothing.T @ self.nothing
        if "one-element" in self._options:
            hidden_BSW = hidden_BSW * (1 + self.shift)
        if "transposed" in self._options:
            hidden_BSW = hidden_BSW + (hidden_BSW @ self.turned.T).tanh() @ self.turned
        if "channels-last" in self._options:
            hidden_BSW = hidden_BSW + self.kernel(hidden_BSW.mT.unsqueeze(2)).squeeze(2).mT / 16
        if "parameter-list" in self._options:
            hidden_BSW = hidden_BSW * (1 + self.offsets[0]) + self.offsets[1]
        if "delegating" in self._options:
            hidden_BSW = hidden_BSW + self.wrapped(hidden_BSW) / 4
        if "in-place" in self._options:
            hidden_BSW = self.overwritten(hidden_BSW).div_(4).add_(hidden_BSW)
        if "bf16-base" in self._options:
            hidden_BSW = hidden_BSW + self.base(hidden_BSW.to(self.base.weight.dtype)).to(hidden_BSW.dtype) / 4
        return hidden_BSW
