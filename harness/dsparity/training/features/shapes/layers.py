"""Layers for which a rank must do something, or of which the reference must be told."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from dsparity.schemas.training import Training
from dsparity.schemas.trait import AWKWARD, model_option
from dsparity.schemas.verdict import Effect
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import BuildModel, Hooks
from dsparity.training.features.spec import Feature, needs_key

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dsparity.parity.snapshot import RankView

_WIDE = "layers.wide.inner.weight"


class Choices(Hooks):
    """A ReLU or a router makes choices that rounding can decide. The reference is told what the run chose."""

    def begin_judged_run(self) -> None:
        from dsparity.parity.choices import Noting

        self._noting = Noting.around(self.engine.module)

    def report(self, view: RankView) -> None:
        view.choices = self._noting.take()


class KeptInFp32(Hooks):
    def evidence(self) -> Iterator[Effect]:
        weight: Tensor = self.rank.parameters[_WIDE]
        yield Effect(option="kept-in-fp32", statement="the layer is in fp32", shown=weight.itemsize == 4, required=True)


class OneWideLayer(Expects):
    other_dtypes = {_WIDE: "fp32"}  # noqa: RUF012


class MixedWeights(Hooks):
    """A frozen base in 16 bits, with adapters in fp32, as PEFT leaves a model."""

    def build_model(self, inner: BuildModel) -> nn.Module:
        from dsparity.parity.dtypes import TORCH

        model = inner()
        for name, dtype in _own_dtypes(self.training).items():
            parameter = model.get_parameter(name)
            parameter.data = parameter.data.to(TORCH[dtype])
        return model


class NarrowBase(Expects):
    @property
    def other_dtypes(self) -> Mapping[str, Any]:  # type: ignore[override]
        """A 16-bit engine casts them all."""
        return _own_dtypes(self.training) if self.training.precision.weights == "fp32" else {}


class TiledLinear(Hooks):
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


def _makes_choices(training: Training) -> bool:
    """The other built-in models are smooth, and a compiled graph cannot be watched."""
    return bool(training.model.kind == "user" or getattr(training.model, "experts", 0)) and not training.compiles


def _own_dtypes(training: Training) -> Mapping[str, Any]:
    """Trained 16-bit weights have no master weights under an fp32 config, so such a model is widened."""
    widened = training.precision.weights == "fp32" and getattr(training.model, "trains_in_16_bits", False)
    return {} if widened else getattr(training.model, "dtypes", {})


FEATURES = (
    Feature(when=_makes_choices, hooks=Choices),
    Feature(
        model_option(
            "kept-in-fp32",
            "a layer kept in fp32",
            needs="stage3 bf16|fp16 no-offload|cpu-optimizer",
            excluded=AWKWARD,
            tried_with=("stage3 bf16", "stage3 fp16 cpu-optimizer accumulation resume"),
        ),
        hooks=KeptInFp32,
        expects=OneWideLayer,
        config={"data_types.keep_in_fp32_modules": [_WIDE.removesuffix(".weight")]},
        requires=needs_key("keep_in_fp32_modules"),
    ),
    Feature(when=lambda training: bool(_own_dtypes(training)), hooks=MixedWeights, expects=NarrowBase),
    Feature(
        model_option("tiled-linear", "a TiledLinear", excluded=AWKWARD, tried_with=("stage3 odd-sizes",)),
        hooks=TiledLinear,
    ),
)
