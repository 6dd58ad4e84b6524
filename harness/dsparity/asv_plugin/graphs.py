"""Spares `asv publish` the work on its graphs that changes nothing. Most of our series are exact counts, and flat."""

import functools
from collections.abc import Sequence
from typing import Any

from asv import step_detect
from asv.graph import Graph

_fit = step_detect.detect_steps


def install() -> None:
    step_detect.detect_steps = detect_steps
    Graph.get_data = functools.cache(Graph.get_data)  # asv asks four times, once all the points are in


def detect_steps(values: Sequence[float | None], weights: Sequence[float | None] | None = None) -> Any:
    """asv's, which tries ten fits even where all values are the same."""
    places = [place for place, value in enumerate(values) if value is not None]
    if len(levels := {values[place] for place in places}) != 1 or any(weights or ()):
        return _fit(values, weights)
    (level,) = levels
    return [(places[0], places[-1] + 1, level, level, 0.0)]
