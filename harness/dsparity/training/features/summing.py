"""Gradients that are summed over the replicas, and not averaged."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsparity.schemas.trait import awkward_option
from dsparity.training.features.feature import Feature
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from dsparity.parity.expectations import Batches


class SummedGradients(Feature):
    option = "summed-gradients"
    traits = awkward_option(
        option,
        "gradients summed over the ranks",
        "stage0",
        "stage1 bf16 fp32-accumulation",
        "stage2 accumulation",
        "stage2 no-reduce-scatter",
        needs="stage0|stage1|stage2",
        any_model=False,
    )

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        config["gradient_allreduce_op"] = "sum"

    def require(self, tree: Tree) -> None:
        marks.require_key(tree, "gradient_allreduce_op")

    def loss_weights(self, batches: Batches) -> list[list[float]]:
        return [[len(batches)] * len(own) for own in batches]
