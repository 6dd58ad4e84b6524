"""Work that `asv publish` can be spared, with the same site as the result."""

import functools
from collections.abc import Sequence
from typing import Any

from asv import step_detect
from asv.graph import Graph

_fit = step_detect.detect_steps


def install() -> None:
    step_detect.detect_steps = detect_steps
    Graph.get_data = functools.cache(Graph.get_data)  # asked for four times, once the graph is whole


def detect_steps(values: Sequence[float | None], weights: Sequence[float | None] | None = None) -> Any:
    """Most measures are counts, which stay the same for months. Such a series is one level."""
    taken = {index: value for index, value in enumerate(values) if value is not None and value == value}
    if len(levels := set(taken.values())) == 1 and not any(weight is not None for weight in weights or ()):
        return [(min(taken), max(taken) + 1, level := levels.pop(), level, 0.0)]
    return _fit(values, weights)
