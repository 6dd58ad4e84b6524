"""The oddities of real models. `models/blocks.py` builds them, and a rank need do nothing more."""

from __future__ import annotations

from dsparity.schemas.models import Blocks
from dsparity.schemas.trait import ACCUMULATING, AWKWARD, EVERYWHERE, model_option
from dsparity.training.features.feature import Feature


class ModelShapes(Feature):
    traits = (
        model_option("odd-sizes", "sizes that the ranks do not divide"),
        model_option("many-tensors", "302 small tensors", excluded="it is slow"),
        model_option(
            "scalar", "a parameter of no dimensions", tried_with=("stage2", "stage3", "stage0 scalar clipping")
        ),
        model_option("tied", "a head tied to the embedding"),
        model_option("reused", "a block that runs twice"),
        model_option("frozen", "frozen layers"),
        model_option("frozen-embedding", "a frozen first layer"),
        model_option("unused", "a block that never runs"),
        model_option(
            "sometimes-unused", "a block skipped in some micro-batches", tried_with=(*EVERYWHERE, *ACCUMULATING)
        ),
        model_option("buffers", "float and integer buffers", tried_with=()),
        model_option(
            "running-statistics",
            "buffers that each forward pass updates",
            excluded="an extra forward pass would update them again",
            tried_with=(
                "stage0",
                "stage2 bf16 accumulation",
                "stage3",
                "stage2 resume",
                "stage2 universal",
                "stage3 bf16 zero-init resume",
            ),
        ),
        model_option("nested-output", "blocks that return a dict", tried_with=("stage3",)),
        model_option("live-logits", "logits returned with their graph, beside the loss", tried_with=ACCUMULATING[1:3]),
        *(
            model_option(name, about, needs=needs, excluded=AWKWARD)
            for name, about, needs in (
                ("empty", "a parameter of no elements", ""),
                ("one-element", "a parameter with fewer elements than there are ranks", ""),
                ("transposed", "a parameter that is not contiguous", ""),
                ("channels-last", "a convolution in the channels-last format", ""),
                ("parameter-list", "a ParameterList", ""),
                ("in-place", "a layer's output changed in place", ""),
                ("shared-matrix", "a matrix that two blocks share", ""),
                ("ragged", "batches of another shape on each rank and step", ""),
                ("mostly-frozen", "all but three matrices frozen", ""),
                ("reordered", "blocks that run in another order in some micro-batches", ""),
                ("bf16-base", "a frozen bf16 layer among fp32 ones", "fp32|autocast"),
            )
        ),
        model_option(
            "delegating",
            "a wrapper that passes on attributes",
            excluded=AWKWARD,
            tried_with=("stage2", "stage3", "stage3 zero-init"),
        ),
        model_option(
            "dropout",
            "dropout",
            excluded=AWKWARD,
            tried_with=("stage2 deepspeed-checkpointing", "stage3 checkpointing"),
        ),
        model_option(
            "unused-on-one-rank",
            "a block that one rank skips",
            needs="stage0|stage1|stage2",  # stage 3 asks for a leaf module there
            excluded=AWKWARD,
            tried_with=("stage0", "stage1", "stage2"),
        ),
    )

    def warm_up_steps(self) -> int:
        return self.training.model.last_irregular_step if isinstance(self.training.model, Blocks) else 0
