"""A model built under `zero.Init`, which partitions each parameter as it is made."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim
from dsparity.training.features.hooks import BuildModel, Hooks
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import nn


class ZeroInit(Hooks):
    def build_model(self, inner: BuildModel) -> nn.Module:
        import deepspeed
        import torch

        from dsparity.training.models import seeding

        with deepspeed.zero.Init(config_dict_or_path=copy.deepcopy(self.rank.config)):
            model = self.rank.make_model(None)
        self._born_partitioned = all(parameter.numel() == 0 for parameter in model.parameters())
        for name, parameter in model.named_parameters():
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0), torch.no_grad():
                if self.rank.group.rank == 0:
                    parameter.copy_(seeding.seeded_weight(name, parameter.shape, self.rank.weight_seed))
        return model

    def evidence(self) -> Iterator[Claim]:
        yield Claim.of("zero.Init partitioned the model as it was built", self._born_partitioned, "whole parameters")


FEATURES = (
    Feature(
        Trait("zero-init", "built under zero.Init", {"zero_init": True}, needs="stage3"),
        when=lambda training: training.zero_init,
        hooks=ZeroInit,
    ),
)
