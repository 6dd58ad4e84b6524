"""Finds a figure that creeps: each commit moves it within its margin, and several together move it beyond."""

from collections.abc import Collection, Iterator

from pydantic import BaseModel, Field

from dsparity.analysis.changes import MEMORY_MARGINS, Change, Kind, has_moved, method_of, of_figure
from dsparity.schemas.record import Record

_MEASURES = (*MEMORY_MARGINS, "step_work")


class _Anchor(BaseModel):
    """The figure as it was when it last changed notably, and the last commit that had just that figure."""

    at: int
    value: float
    method: str


class Drift(BaseModel):
    anchors: dict[str, _Anchor] = Field(default_factory=dict)

    def add(self, index: int, record: Record, listed: Collection[str]) -> Iterator[tuple[int, Change]]:
        """Each with the commit that it is measured from. `listed` are the measures that have jumped at this one."""
        for measure in _MEASURES:
            if (value := getattr(record.metrics, measure)) is None:
                continue
            now, was = _Anchor(at=index, value=value, method=method_of(record, measure)), self.anchors.get(measure)
            if was is None or measure in listed or was.method != now.method or was.value == value:
                self.anchors[measure] = now
            elif has_moved(measure, was.value, value):
                self.anchors[measure] = now
                noun = MEMORY_MARGINS[measure][0] if measure in MEMORY_MARGINS else "the work in a step"
                reason = f"{noun} {'rose' if value > was.value else 'fell'} a little at a time"
                kind: Kind = "memory" if measure in MEMORY_MARGINS else "time"
                yield was.at, of_figure(record.id, kind, measure, was.value, value, reason, cause="drift")
