"""Every optimizer, by the name that a training gives it."""

from dsparity.optimizers.adam import Adam, AdamW
from dsparity.optimizers.algorithm import Algorithm
from dsparity.optimizers.any_torch import AnyTorch
from dsparity.optimizers.lion import Lion
from dsparity.optimizers.muon import Muon
from dsparity.optimizers.sgd import Sgd
from dsparity.optimizers.zenflow import ZenFlow
from dsparity.schemas.training import Optimizer

ALGORITHMS: dict[str, type[Algorithm]] = {
    **{"adamw": AdamW, "adam": Adam, "sgd": Sgd, "lion": Lion, "torch": AnyTorch},
    **{"muon": Muon, "zenflow": ZenFlow},
}


def algorithm_of(spec: Optimizer) -> Algorithm:
    return ALGORITHMS[spec.rule](spec)
