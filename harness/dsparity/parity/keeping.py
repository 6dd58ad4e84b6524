"""Which of a run's faults its record keeps. A wrong run has one for every tensor at every step."""

from collections import defaultdict
from collections.abc import Sequence

from dsparity.schemas.fault import Fault

#: Beyond this many, a tensor's own extremes are dropped. Those of each step and way of failing are always kept.
_MOST = 200


def telling(faults: Sequence[Fault]) -> tuple[Fault, ...]:
    """The first, and then, worst first, all that it takes to tell whether a known defect explains the rest.

    That is the extremes of each way of failing, in each tensor and at each step.
    """
    groups: dict[tuple[object, ...], list[Fault]] = defaultdict(list)
    for fault in faults:
        signature = fault.signature
        groups[signature, "tensor", fault.tensor].append(fault)
        groups[signature, "step", fault.step, fault.rank].append(fault)
    extremes = {key: _extremes(group) for key, group in groups.items()}
    every = dict.fromkeys(fault for found in extremes.values() for fault in found)
    worst = sorted(every, key=lambda fault: (fault.score, fault.excess or 0.0), reverse=True)
    by_step = (fault for key, found in extremes.items() if key[1] == "step" for fault in found)
    return tuple(dict.fromkeys([*faults[:1], *worst[:_MOST], *by_step]))


def _extremes(group: list[Fault]) -> list[Fault]:
    scaled = [fault for fault in group if fault.factor is not None]
    factors = [pick(scaled, key=lambda fault: fault.factor or 0.0) for pick in (min, max)] if scaled else []
    return [max(group, key=lambda fault: fault.size or fault.excess or 0.0), *factors]
