"""A model whose frozen base is in 16 bits while its adapters are in fp32, as PEFT leaves it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsparity.schemas.models import Blocks
from dsparity.schemas.training import Training
from dsparity.schemas.user_models import UserModel
from dsparity.training.features.feature import BuildModel, Feature

if TYPE_CHECKING:
    from torch import nn


class MixedWeights(Feature):
    def __init__(self, training: Training) -> None:
        super().__init__(training)
        assert isinstance(training.model, UserModel | Blocks)
        self._given = training.model.dtypes
        if training.precision.weights == "fp32":  # otherwise the engine casts them all
            self.other_dtypes = self._given

    @classmethod
    def is_on(cls, training: Training) -> bool:
        """Trained 16-bit weights have no master weights under an fp32 config, so such a model is widened."""
        model = training.model
        widened = training.precision.weights == "fp32" and getattr(model, "trains_in_16_bits", False)
        return isinstance(model, UserModel | Blocks) and bool(model.dtypes) and not widened

    def build_model(self, inner: BuildModel) -> nn.Module:
        from dsparity.parity.dtypes import TORCH

        model = inner()
        for name, dtype in self._given.items():
            parameter = model.get_parameter(name)
            parameter.data = parameter.data.to(TORCH[dtype])
        return model
