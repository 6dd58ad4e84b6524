"""ZenFlow's AdamW. `params` is its section of the config."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsparity.parity.optimizers.adam import AdamW
from dsparity.parity.optimizers.algorithm import Shadow

if TYPE_CHECKING:
    import torch


class ZenFlow(AdamW):
    """Its state lies in two optimizers, one of them maybe in another process. Plain PyTorch's run is AdamW's."""

    offloaded_class = "ZenFlowCPUAdam"
    unread_state = 2
    traits = ()

    @property
    def moments(self) -> tuple[str, ...]:
        return ()

    def shadow(self, rounding: torch.dtype | None, ranks: int) -> Shadow:
        from dsparity.parity.optimizers.zenflow import in_torch

        section: Any = self.spec.params
        return in_torch.Columns(section, ranks)
