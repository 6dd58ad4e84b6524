"""Which known defects a scenario should show, told before it has run."""

import functools
import importlib.metadata

from dsparity.defects.matching import Situation
from dsparity.defects.releases import PINNED
from dsparity.schemas.fault import Fault
from dsparity.schemas.provenance import Placement
from dsparity.schemas.scenario import Device, Scenario
from dsparity.schemas.training import Training
from dsparity.training.features.registry import deepspeed_config
from dsparity.training.loops.registry import LOOPS
from dsparity.verdicts import excuses, habits

#: How torch refuses collectives that do not pair up, when it is asked to compare them.
_MISMATCH = Fault(kind="crash", message="", symptom="exception", error="Detected mismatch between collectives")


def situation(scenario: Scenario, version: str, device: Device, ranks: int = 2) -> Situation | None:
    workload, ranks = scenario.workload, scenario.ranks or ranks
    config = None
    if isinstance(workload, Training) and LOOPS[workload.loop].uses_deepspeed:
        config = deepspeed_config(workload, ranks)
    return habits.situation(workload.model_dump(mode="json"), config, version, device, ranks, _transformers())


@functools.cache
def _transformers() -> str:
    return importlib.metadata.version("transformers")


def names(scenario: Scenario, version: str, device: Device) -> list[str]:
    return [match.name for match in excuses.expected(situation(scenario, version, device))]


def may_fall_out_of_step(scenario: Scenario, placement: Placement) -> bool:
    """On any release, so that the same failure has the same words on all."""
    matches = excuses.expected(situation(scenario, PINNED, placement.device, placement.ranks))
    return any(match.explains(_MISMATCH) for match in matches)
