"""Muon, which steps a matrix by its momentum made orthogonal. Its feature leaves the other tensors to AdamW."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsparity.parity.optimizers.adam import AdamW
from dsparity.parity.optimizers.algorithm import Shadow

if TYPE_CHECKING:
    import torch


class Muon(AdamW):
    """Each stage keeps the momentum in another place and dtype, so the update is judged from the true gradients."""

    config_type = "Muon"
    offloaded_class = wrapper_class = "MuonWithAuxAdam"
    declares_betas = False
    unread_state = 1
    traits = ()

    @property
    def arguments(self) -> dict[str, Any]:
        return super().arguments | self.spec.params

    @property
    def moments(self) -> tuple[str, ...]:
        return ()

    def build(self, parameters: Any, foreach: bool | None = None) -> torch.optim.Optimizer:
        from dsparity.parity.optimizers.muon import in_torch

        return in_torch.MuonAndAdamW(parameters, self.spec)

    def shadow(self, rounding: torch.dtype | None, ranks: int) -> Shadow:
        from dsparity.parity.optimizers.muon import in_torch

        return in_torch.Momentum(rounding)
