"""Every optimizer, by the name that a training gives it."""

from dsparity.parity.optimizers.adam import Adam, AdamW
from dsparity.parity.optimizers.algorithm import Algorithm
from dsparity.parity.optimizers.any_torch import AnyTorch
from dsparity.parity.optimizers.lion import Lion
from dsparity.parity.optimizers.muon import Muon
from dsparity.parity.optimizers.sgd import Sgd
from dsparity.parity.optimizers.zenflow import ZenFlow
from dsparity.schemas.training import Optimizer

ALGORITHMS: dict[str, type[Algorithm]] = {
    **{"adamw": AdamW, "adam": Adam, "sgd": Sgd, "lion": Lion, "torch": AnyTorch},
    **{"muon": Muon, "zenflow": ZenFlow},
}


def algorithm_of(spec: Optimizer) -> Algorithm:
    return ALGORITHMS[spec.rule](spec)
