"""What a feature expects to see: in the reference's process, and of the costs that the meters read."""

import enum
from collections.abc import Iterable, Sequence
from typing import Any

from dsparity.parity.expectations import Expectations
from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.training import Training
from dsparity.schemas.verdict import Claim, StepFacts


class Invariant(enum.Enum):
    """What holds under ZeRO, unless another feature departs from it on purpose."""

    STATE_IN_MEMORY = enum.auto()
    GRADIENTS_RELEASED = enum.auto()
    PARAMETERS_RELEASED = enum.auto()
    GRADIENTS_REDUCED = enum.auto()
    #: Gradients are reduced in the dtype that `communication_data_type` or autocast names.
    COMMUNICATION_DTYPE = enum.auto()
    #: The optimizer is the one that was passed in, or the algorithm's usual class.
    USUAL_OPTIMIZER = enum.auto()
    #: Every rank trains the whole model, so that ZeRO's formulas for memory and traffic apply.
    WHOLE_MODEL = enum.auto()


class Expects(Expectations):
    """The reference asks the methods of the base class. The coordinator asks these."""

    def __init__(self, training: Training, exempt: frozenset[Invariant] = frozenset()) -> None:
        self.training, self.exempt = training, exempt

    def follow_ups(self, steps: Sequence[StepFacts]) -> Iterable[tuple[str, Training]]:
        """Further trainings to judge, each with a label, for what the steps of the first could not show."""
        return ()

    def traffic_proofs(self, traffic: Traffic) -> Iterable[Claim]:
        return ()

    def ratios(self, metrics: Metrics, ranks: int) -> dict[str, float]:
        """Measured costs over the expected ones, as fields of `Metrics`."""
        return {}

    def cost_faults(self, metrics: Metrics, config: dict[str, Any]) -> Iterable[Fault]:
        return ()
