"""Groups changes, so that one cause behind many scenarios reads as one."""

import math
from collections.abc import Iterable
from typing import TypeVar

from dsparity.analysis.changes import Change

#: Changes of status come before any cost. Silently wrong numbers are the most severe.
_VERDICT_KINDS = ("parity", "crash", "memory", "traffic", "lost")

AnyChange = TypeVar("AnyChange", bound=Change)


def severity(change: Change) -> tuple[int, float]:
    """A sort key that puts the most severe first: verdicts, then costs by the factor by which they moved."""
    if change.measure == "status":
        return _VERDICT_KINDS.index(change.kind), 0.0
    factor = change.factor
    return len(_VERDICT_KINDS), -abs(math.log(factor)) if factor and factor > 0 else -math.inf


def by_cause(changes: Iterable[AnyChange]) -> list[list[AnyChange]]:
    """The most severe group first, and in each group the most severe change."""
    groups: dict[tuple[str, str], list[AnyChange]] = {}
    for change in sorted(changes, key=severity):
        groups.setdefault((change.kind, change.cause), []).append(change)
    return list(groups.values())
