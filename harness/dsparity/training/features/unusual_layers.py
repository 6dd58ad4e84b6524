"""Layers that reach their weights in unusual ways. `models/layers.py` builds them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.trait import AWKWARD, Trait, model_option
from dsparity.schemas.verdict import Effect
from dsparity.training.features.feature import BuildModel, Feature
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor, nn

_WIDE = "layers.wide.inner.weight"


class UnusualLayers(Feature):
    traits = (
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
                "gradient-hook": "a hook that masks a weight's gradient",
            }.items()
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


class KeptInFp32(Feature):
    of_model = "kept-in-fp32"
    traits = (
        model_option(
            of_model,
            "a layer kept in fp32",
            needs="stage3 bf16|fp16 no-offload|cpu-optimizer",
            excluded=AWKWARD,
            tried_with=("stage3 bf16", "stage3 fp16 cpu-optimizer accumulation resume"),
        ),
    )
    other_dtypes = {_WIDE: "fp32"}  # noqa: RUF012

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        config.setdefault("data_types", {})["keep_in_fp32_modules"] = [_WIDE.removesuffix(".weight")]

    def require(self, tree: Tree) -> None:
        marks.require_key(tree, "keep_in_fp32_modules")

    def effects(self) -> Iterator[Effect]:
        weight: Tensor = self.rank.parameters[_WIDE]
        yield Effect(option="kept-in-fp32", statement="the layer is in fp32", shown=weight.itemsize == 4, owed=True)


class TiledLinear(Feature):
    of_model = "tiled-linear"
    traits = (model_option(of_model, "a TiledLinear", excluded=AWKWARD, tried_with=("stage3 odd-sizes",)),)

    def build_model(self, inner: BuildModel) -> nn.Module:
        """The tiles get their weights by way of one whole Linear, as a pretrained layer's do."""
        import deepspeed
        import torch

        model: Any = inner()
        rows = model.layers.tiled.inner.linears
        with deepspeed.zero.GatheredParameters(list(rows.parameters())):
            weight = torch.cat([torch.cat([tile.weight for tile in row], 1) for row in rows])
            bias = torch.cat([row[-1].bias for row in rows])
        whole = torch.nn.Linear(width := len(bias), width)
        whole.load_state_dict({"weight": weight, "bias": bias})
        model.layers.tiled.inner = deepspeed.zero.TiledLinear(width, width, True, 2, 2, init_linear=whole)
        return model
