"""A classifier of GELU layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dsparity.parity.replay import Batch
from dsparity.schemas.models import Mlp
from dsparity.training.models.seeding import exact_in_16_bits


class Classifier(nn.Module):
    def __init__(self, spec: Mlp) -> None:
        super().__init__()
        widths = [spec.inputs] + [spec.width] * spec.depth
        self.layers = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.head = nn.Linear(spec.width, spec.classes)

    def forward(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            features = F.gelu(layer(features))
        logits = self.head(features)
        return F.cross_entropy(logits.float(), labels), logits


def batch(spec: Mlp, random: torch.Generator) -> Batch:
    return {
        "features": exact_in_16_bits(torch.randn(spec.batch, spec.inputs, generator=random)),
        "labels": torch.randint(spec.classes, (spec.batch,), generator=random),
    }
