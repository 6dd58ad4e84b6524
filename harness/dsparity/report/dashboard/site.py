"""Writes the overview into a site: its pages, and under data/ a folder for each timeline.

Records are read one scenario at a time, so memory does not grow with scenarios times commits times a record's size.
"""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from dsparity.report.dashboard import choices, defects, hunts
from dsparity.report.dashboard.events import Event, grouped
from dsparity.report.dashboard.sheet import Sheet, compact
from dsparity.report.dashboard.stages import Stages
from dsparity.report.dashboard.timeline import Timeline
from dsparity.storage import leases
from dsparity.storage.files import cache_dir
from dsparity.versions import sources

_STATIC = Path(__file__).with_name("static")


def write(html: Path, timelines: Sequence[Timeline], ids: Sequence[str], project: Mapping[str, Any], out: Path) -> None:
    """`project` is what holds for every timeline, and `out` the folder of the results and the hunts.

    The one that was measured last comes first.
    """
    shutil.copytree(_STATIC, html / "overview", copy_function=shutil.copyfile, dirs_exist_ok=True)
    (html / "overview").chmod(0o755)  # the package may be read-only
    (html / "overview" / "index.html").replace(html / "index.html")
    data = html / "overview" / "data"
    listed = [entry for timeline in timelines if (entry := _write_timeline(data, timeline, ids))]
    listed.sort(key=lambda entry: entry["measured"], reverse=True)
    _dump(data / "site.json", {**project, "timelines": listed})
    _dump(data / "defects.json", defects.described() | {"hunts": list(hunts.summaries(out))})


def _write_timeline(data: Path, timeline: Timeline, ids: Sequence[str]) -> dict[str, Any] | None:
    # Links hold this name, so it stays the same from one publishing to the next.
    name = _digest(timeline.series.name, timeline.branch)
    hashes = [commit.hash for commit in timeline.commits]
    # Commits are known by their index, so a page that was opened before a publishing must not read what came after.
    edition = _digest(*hashes)
    record_folders = timeline.record_folders
    rows: list[dict[str, Any]] = []
    events: list[Event] = []
    damaged: list[str] = []
    measured: list[datetime] = []
    stages = Stages()
    shelf = cache_dir("sheets") / _digest(sources.of_dsparity(), str(record_folders[0].folder.parent), name, length=24)
    with leases.shared(shelf):
        for scenario_id in ids:
            file = f"{scenario_id.replace('/', '.')}.json"
            sheet = Sheet.of(scenario_id, record_folders, shelf / file)
            damaged += sheet.damaged
            if sheet.measured and (newest := record_folders[sheet.newest].get(scenario_id)):
                rows.append(sheet.row(newest))
                events += sheet.trail.events()
                stages.add(sheet.figures_as(newest), newest)
                measured.append(sheet.measured)
                _write(data / name / "scenarios" / file, sheet.page(edition))
    if not rows:
        return None
    for index, commit in enumerate(timeline.commits):
        _dump(data / name / "stages" / f"{commit.hash}.json", stages.at(index))
    commits = [commit.model_dump() for commit in timeline.commits]
    used = {name for row in rows for name in row["uses"] or ()}
    settings = [
        (name, choices.words_for(name), name in choices.USUAL)
        for name in (*choices.USUAL, *sorted(used - choices.USUAL.keys()))
    ]
    overview = {"settings": settings, "commits": commits, "rows": rows, "changes": grouped(events), "damaged": damaged}
    _dump(data / name / "timeline.json", overview | {"edition": edition})
    params = {**timeline.series.params, "branch": timeline.branch}
    return {"name": name, "params": params, "hashes": hashes, "measured": max(measured).isoformat()}


def _digest(*parts: str, length: int = 8) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:length]


def _dump(path: Path, content: object) -> None:
    _write(path, compact(content))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
