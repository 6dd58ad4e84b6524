"""How the ranks differ as they start."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from dsparity.schemas.trait import awkward_option
from dsparity.training.features.hooks import BuildModel, Hooks
from dsparity.training.features.spec import Feature, always

if TYPE_CHECKING:
    from torch import nn


class LoneRanks(Hooks):
    """As DeepSpeed's launcher starts one rank on each host: a local rank says nothing of the place in a group."""

    def prepare(self) -> None:
        if self.rank.group.device.type == "cpu":  # elsewhere it chooses the GPU
            os.environ.update(LOCAL_RANK="0", LOCAL_SIZE="1", LOCAL_WORLD_SIZE="1")
        os.environ.update(CROSS_RANK=str(self.rank.group.rank), CROSS_SIZE=str(self.rank.group.size))


class StartingWeights(Hooks):
    """A script's ranks may each draw other weights. The engine must give them all rank 0's."""

    def build_model(self, inner: BuildModel) -> nn.Module:
        model, mesh, rank = inner(), self.mesh, self.rank.group.rank
        # Of the first ranks that divide the model among them, each is the source of its own part.
        if rank >= mesh.model_ranks or mesh.position(rank, "sequence"):
            for parameter in model.parameters():
                parameter.detach().mul_(0.5).add_(rank / 64)
        return model


FEATURES = (
    Feature(
        awkward_option(
            "lone-ranks",
            "a local rank of 0 on every rank",
            "stage2 universal",
            "stage3 universal",
            "stage3 bf16 zero-init export resume",
            "stage2 resume lone-ranks python-writer",
            "stage3 resume lone-ranks python-writer",
        ),
        hooks=LoneRanks,
    ),
    Feature(when=always, hooks=StartingWeights),
)
