"""Where a rise in time or memory went: the phase of the step, and the functions of DeepSpeed that grew."""

import functools
from collections import Counter
from collections.abc import Sequence

from dsparity.analysis.changes import Change, Growth
from dsparity.runner import profiling
from dsparity.runner.blame import Stopped
from dsparity.runner.launcher import Target
from dsparity.runner.profiling import Shares
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.scenario import Scenario

_MOST_PLACES, _LEAST_SHARE = 3, 0.1
#: The table that explains each measure. The host's and the GPU's peaks hold more than tensors.
_TABLES = {"python_calls": "step_work", "step_work": "step_work", "step_seconds": "step_seconds"}


def attributed(changes: Sequence[Change], scenario: Scenario, base: Target, head: Target) -> tuple[Change, ...]:
    """Each side is launched once more for each kind. Watching a compiled step would change it, so it is left alone."""
    sides = functools.cache(lambda kind: [profiling.shares(scenario, target, kind) for target in (base, head)])

    def placed(change: Change) -> Change:
        is_a_rise = change.direction == "worse" and change.measure != "status" and change.kind in ("time", "memory")
        if not is_a_rise or scenario.workload.compiles:
            return change
        table = _TABLES.get(change.measure, "tensor_bytes")
        try:
            ranks = [(was[table], now[table]) for was, now in zip(*sides(change.kind), strict=True)]
        except (Stopped, HarnessError):  # the finding stands without it
            return change
        return change.replace(where=_grown(*max(ranks, key=lambda pair: pair[1].total() - pair[0].total())))

    return tuple(map(placed, changes))


def _grown(was: Shares, now: Shares) -> tuple[Growth, ...]:
    """A function that has only been renamed or split makes one place fall as another rises, so phases are netted."""
    net = Counter[str]()
    for place in was.keys() | now.keys():
        net[place[0]] += now[place] - was[place]
    total, rises = (+net).total(), now - was
    shares = Counter[tuple[str, str]]()
    for (phase, function), rise in rises.items() if total else ():
        in_phase = sum(amount for place, amount in rises.items() if place[0] == phase)
        shares[phase, function] = rise / in_phase * net[phase] / total  # type: ignore[assignment]
    return tuple(
        Growth(phase=phase, function=function, share=share)
        for (phase, function), share in shares.most_common(_MOST_PLACES)
        if share >= _LEAST_SHARE
    )
