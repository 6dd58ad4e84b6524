"""Builds a user's own model and its batches."""

from torch import Generator, nn

from dsparity.parity.replay import Batch
from dsparity.records.errors import HarnessError
from dsparity.records.user_models import UserModel


def seeded(spec: UserModel, seed: int) -> nn.Module:
    """The same in every process. It takes a batch as keywords, and returns its loss and an output tensor."""
    raise HarnessError(f"no builder knows the model {spec.source}")


def batch(spec: UserModel, random: Generator) -> Batch:
    raise HarnessError(f"no builder knows the model {spec.source}")
