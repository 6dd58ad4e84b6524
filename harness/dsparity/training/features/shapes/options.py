"""The oddities of real models. `models/` builds them, and a rank need do nothing more."""

from dsparity.schemas.models import Blocks
from dsparity.schemas.trait import ACCUMULATING, AWKWARD, EVERYWHERE, RECENT, Trait, model_option
from dsparity.training.features.spec import Feature

FEATURES = (
    Feature(
        when=lambda training: isinstance(training.model, Blocks),
        related=(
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
                "rotary-buffer",
                "frequencies in fp32, at late positions",
                needs="bf16|fp16",
                excluded=RECENT,
                tried_with=("stage2 bf16", "stage1 fp16", "stage3 bf16", "stage3 bf16 zero-init"),
            ),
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
            model_option(
                "live-logits", "logits returned with their graph, beside the loss", tried_with=ACCUMULATING[1:3]
            ),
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
        ),
        warm_up_steps=lambda training: getattr(training.model, "last_irregular_step", 0),
    ),
    Feature(
        related=(
            *(
                model_option(name, about, excluded=AWKWARD, tried_with=("stage3",))
                for name, about in {
                    "recurrent": "a GRU",
                    "resampling": "upsampling, a convolution and a GroupNorm",
                    "parametrized": "a layer under weight_norm",
                    "borrowed-weight": "a weight used without calling its layer",
                    "returned-bias": "a layer that returns its bias",
                    "named-output": "a layer that returns a named tuple",
                    "object-output": "a module that returns an object",
                    "unused-output": "a head whose output the loss ignores",
                    "keyword-input": "a layer called by keyword",
                    "bypassed-hooks": "a wrapper that calls its child's `forward`",
                    "vmapped": "a layer under torch.func.vmap",
                    "inner-gradient": "a gradient taken inside the forward pass",
                    "self-taught": "a layer that also runs under no_grad",
                    "aliased": "a layer that has two names",
                    "vector-input": "a Linear that is given one vector",
                    "sliced-table": "a layer that returns a slice of its weight",
                    "viewed-weight": "a layer that uses views of its weights",
                    "split-weight": "a layer that cuts its weight into pieces",
                    "checked-values": "a layer that branches on its output's values",
                    "gradient-hook": "a hook that masks a weight's gradient",
                }.items()
            ),
            model_option(
                "dict-output",
                "a layer that has weights and returns a dict",
                excluded=AWKWARD,
                tried_with=("stage3 nothing-kept",),
            ),
            model_option(
                "skipped-init", "a layer made by `skip_init`", excluded=AWKWARD, tried_with=("stage3 zero-init",)
            ),
            model_option(
                "attention",
                "torch's TransformerEncoderLayer",
                excluded=AWKWARD,
                tried_with=("stage3", "stage3 resume persistence"),
            ),
            Trait(
                "sparse",
                "an embedding with sparse gradients, under plain SGD",
                {
                    "model": {"options": ("sparse",)},
                    "optimizer": {"rule": "sgd", "lr": 0.05, "betas": [0.0, 0.0], "weight_decay": 0.0},
                },
                axis="optimizer",
                needs="stage0",
                tried_with=("stage0", "stage0 accumulation", "stage0 predivide", "stage0 bf16-wire"),
                excluded=AWKWARD,
                any_model=False,
            ),
        )
    ),
)
