"""Which of a run's faults its record keeps. A wrong run has one for every tensor at every step."""

from collections import defaultdict
from collections.abc import Sequence

from dsparity.schemas.fault import Fault

#: Beyond this many, only the first of each way of failing is kept. No known defect comes near it.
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
    extremes: dict[Fault, None] = {}
    for group in groups.values():
        extremes[max(group, key=lambda fault: fault.size or fault.excess or 0.0)] = None
        if scaled := [fault for fault in group if fault.factor is not None]:
            extremes |= dict.fromkeys(pick(scaled, key=lambda fault: fault.factor or 0.0) for pick in (min, max))
    rest = sorted(extremes, key=lambda fault: (fault.score, fault.excess or 0.0), reverse=True)
    ways = {fault.signature: fault for fault in reversed(rest)}
    return tuple(dict.fromkeys([*faults[:1], *rest[:_MOST], *ways.values()]))
