"""The loader that `initialize` makes of `training_data`. The training keeps its own batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dsparity.schemas.trait import awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Feature


class DataLoader(Feature):
    option = "data-loader"
    traits = awkward_option(
        option,
        "a dataset given to `initialize`",
        *(
            "stage0",
            "stage3 accumulation",
            "stage1 data-loader ulysses",
            "stage2 data-loader ulysses-hf",
            "stage1 autotp",
            "stage2 data-loader experts",
        ),
    )
    #: How many micro-batches each replica has in an epoch.
    _LENGTH = 3

    def initialize(self, arguments: dict[str, Any]) -> None:
        import torch

        self._replicas = self.rank.group.size // self.mesh.replica_ranks
        self._samples = self._LENGTH * self.training.model.batch * self._replicas
        arguments["training_data"] = torch.utils.data.TensorDataset(torch.arange(self._samples))

    def proofs(self) -> Iterator[Claim]:
        loader = self.rank.engine.training_dataloader
        batches = [rows.tolist() for (rows,) in loader]
        sizes, wanted = [len(one) for one in batches], [self.training.model.batch] * self._LENGTH
        yield Claim.of("an epoch has whole micro-batches", sizes == wanted and len(loader) == len(sizes), sizes)
        if not (by_rank := self.rank.group.gather([row for one in batches for row in one])):
            return
        by_replica = by_rank[:: self.mesh.replica_ranks]
        seen = sorted(row for own in by_replica for row in own)
        yield Claim.of("the replicas see each sample once", seen == list(range(self._samples)), by_replica)
        shared = all(own == by_replica[self.mesh.replica(rank)] for rank, own in enumerate(by_rank))
        yield Claim.of("the ranks of a replica load the same samples", shared, by_rank)
