"""All that the site shows of one scenario along a timeline. It is cached, and grows by a commit at a time."""

import contextlib
import functools
import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from dsparity.report.dashboard import scenario, stages
from dsparity.report.dashboard.events import Trail
from dsparity.schemas.record import Record
from dsparity.storage.files import write_whole
from dsparity.storage.results import RecordFolder

compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Sheet(BaseModel):
    #: For each commit that it holds, what told that commit's record from any other when it was read.
    stamps: list[str] = Field(default_factory=list)
    #: A status's first letter for each commit, and a space where there is no record.
    statuses: str = ""
    #: A reason, its signature and the defects that it shows. Each holds until the next.
    reasons: dict[int, tuple[str, str, list[str]]] = Field(default_factory=dict)
    carried: list[int] = Field(default_factory=list)
    damaged: list[str] = Field(default_factory=list)
    measured: datetime | None = None
    #: The page's data, as JSON: a point for each commit, and the place of each value that points share.
    points: list[str] = Field(default_factory=list)
    shared: dict[str, int] = Field(default_factory=dict)
    #: By commit, the scenario's definition and the figures that stages are compared by.
    figures: list[tuple[str | None, dict[str, Any] | None]] = Field(default_factory=list)
    trail: Trail = Field(default_factory=Trail)

    @classmethod
    def of(cls, scenario_id: str, folders: Sequence[RecordFolder], file: Path) -> Self:
        """Reads only the records after those that `file` holds, or all if any of those has changed."""
        stamps, sheet = [folder.stamp(scenario_id) for folder in folders], cls()
        with contextlib.suppress(OSError, ValueError):
            kept = cls.model_validate_json(file.read_bytes())
            sheet = kept if kept.stamps == stamps[: len(kept.stamps)] else sheet
        if sheet.stamps == stamps:
            return sheet
        read = functools.cache(lambda index: folders[index].get(scenario_id))
        for index in range(len(sheet.stamps), len(stamps)):
            sheet._add(index, record := read(index))
            if record:
                sheet.trail.add(index, record, read)
            elif (path := folders[index].path(scenario_id)).exists():
                sheet.damaged.append(f"{path.parent.name}/{path.name}")
        sheet.stamps = stamps
        with contextlib.suppress(OSError):  # without it the records are only read again
            write_whole(file, sheet.model_dump_json())
        return sheet

    @property
    def newest(self) -> int:
        """The last commit that has a record."""
        return len(self.statuses.rstrip()) - 1

    def row(self, newest: Record) -> dict[str, Any]:
        return scenario.heading(newest) | {"statuses": self.statuses, "reasons": self.reasons, "carried": self.carried}

    def page(self, edition: str) -> str:
        return f'{{"points":[{",".join(self.points)}],"shared":[{",".join(self.shared)}],"edition":{compact(edition)}}}'

    def figures_as(self, newest: Record) -> list[dict[str, Any] | None]:
        wanted = newest.definition
        return [found if definition == wanted else None for definition, found in self.figures]

    def _add(self, index: int, record: Record | None) -> None:
        self.statuses += record.status[0] if record else " "
        self.points.append(compact(record and scenario.point(record, self._share)))
        self.figures.append((record.definition, stages.figures_of(record)) if record else (None, None))
        if record is None:
            return
        if not self.reasons or self.reasons[next(reversed(self.reasons))][0] != record.reason:
            self.reasons[index] = (record.reason, record.signature, list(record.defects))
        self.carried += [index] if record.carried_from else []
        self.measured = max(self.measured or record.started, record.started)

    def _share(self, value: Any) -> int:
        return self.shared.setdefault(compact(value), len(self.shared))
