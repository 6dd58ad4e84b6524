"""A model built under `zero.Init`, which partitions each parameter as it is made."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsparity.schemas.errors import UsageError
from dsparity.schemas.training import Training
from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import BuildModel, Drop, Feature

if TYPE_CHECKING:
    from torch import nn


class ZeroInit(Feature):
    traits = (Trait("zero-init", "built under zero.Init", {"zero_init": True}, needs="stage3"),)

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        if training.stage != 3:
            raise UsageError(f"zero.Init needs ZeRO stage 3, not stage {training.stage}")

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.zero_init

    def drops(self) -> Iterator[Drop]:
        yield "zero.Init", {"zero_init": False}

    def build_model(self, inner: BuildModel) -> nn.Module:
        import deepspeed
        import torch

        from dsparity.training.models import registry, seeding

        with deepspeed.zero.Init(config_dict_or_path=copy.deepcopy(self.rank.config)):
            model = registry.unseeded(self.training.model)
        self._born_partitioned = all(parameter.numel() == 0 for parameter in model.parameters())
        for name, parameter in model.named_parameters():
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0), torch.no_grad():
                if self.rank.group.rank == 0:
                    parameter.copy_(seeding.seeded_weight(name, parameter.shape, self.rank.weight_seed))
        return model

    def proofs(self) -> Iterator[Claim]:
        yield Claim.of("zero.Init partitioned the model as it was built", self._born_partitioned, "whole parameters")
