"""A script's ranks may each draw other weights. The engine must give them all rank 0's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsparity.training.features.feature import BuildModel, Feature

if TYPE_CHECKING:
    from torch import nn


class StartingWeights(Feature):
    def build_model(self, inner: BuildModel) -> nn.Module:
        model, mesh, rank = inner(), self.rank.mesh, self.rank.group.rank
        # Of the first ranks that divide the model among them, each is the source of its own part.
        if rank >= mesh.model_ranks or mesh.position(rank, "sequence"):
            for parameter in model.parameters():
                parameter.detach().mul_(0.5).add_(rank / 64)
        return model
