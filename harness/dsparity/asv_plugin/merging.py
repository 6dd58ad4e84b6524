"""Merges one results folder into another, as the shards of a range need."""

import json
import math
from datetime import datetime
from pathlib import Path
from typing import Any

from dsparity.schemas.errors import UsageError
from dsparity.schemas.record import Record
from dsparity.storage.files import read_json, write_whole
from dsparity.storage.results import RecordFolder

#: The columns of asv's result files that hold one value for a whole benchmark, and not one for each parameter.
_WHOLE = ("params", "version", "started_at", "duration", "profile")


def merge(source: Path, into: Path) -> None:
    """The source is left as it is. Where both hold a scenario at a commit, the one that shows more stays."""
    if not (source / "benchmarks.json").is_file():
        raise UsageError(f"{source} holds no results to merge")
    if source.resolve() == into.resolve():
        return
    _merge_benchmarks(source / "benchmarks.json", into / "benchmarks.json")
    # Records first: a shard that was killed has records of a commit for which asv wrote no file.
    taken = {
        record_folder: _merge_records(
            RecordFolder(folder=record_folder), RecordFolder(folder=into / record_folder.relative_to(source))
        )
        for record_folder in source.glob("*/*.records")
    }
    for file in sorted(source.glob("*/*.json")):
        copy, theirs = into / file.relative_to(source), _load(file)
        if file.name != "machine.json" and copy.exists():
            record_folder = file.with_name(f"{theirs['commit_hash'][:8]}-{theirs['env_name']}.records")
            theirs = _merge_results(theirs, _load(copy), taken.get(record_folder, set()))
        write_whole(copy, json.dumps(theirs))


def _merge_benchmarks(source: Path, into: Path) -> None:
    merged = _load(into) if into.exists() else {}
    for name, benchmark in _load(source).items():
        if isinstance(benchmark, dict) and name in merged:
            benchmark["params"] = [list(dict.fromkeys(merged[name]["params"][0] + benchmark["params"][0]))]
        merged[name] = benchmark
    write_whole(into, json.dumps(merged, indent=4))


def _merge_records(source: RecordFolder, into: RecordFolder) -> set[str]:
    """Returns the ids taken, as asv writes a parameter."""
    taken = set()
    for record in source.records():
        held = into.get(record.id)
        if held is None or _worth(record) >= _worth(held):
            into.put(record)
            taken.add(repr(record.id))
    return taken


def _worth(record: Record) -> tuple[bool, int, bool, bool, datetime]:
    """A fault that one host met is not undone by another's pass. A missed deadline may be, as the host may be slow."""
    is_judged = record.status in ("pass", "fail", "known")
    is_proven = record.status == "fail" and any(fault.symptom != "deadline" for fault in record.faults)
    return is_judged, record.evidence.rule, is_proven, record.settled, record.started


def _merge_results(theirs: dict[str, Any], ours: dict[str, Any], taken: set[str]) -> dict[str, Any]:
    columns = ours["result_columns"]
    for name, row in theirs["results"].items():
        own, other = (
            dict(zip(columns, ours["results"].get(name, row), strict=False)),
            dict(zip(theirs["result_columns"], row, strict=False)),
        )
        params = list(dict.fromkeys(own["params"][0] + other["params"][0]))
        merged = own | {"params": [params]}
        for column in set(columns) - set(_WHOLE):
            cells = _cells(own, column) | {key: cell for key, cell in _cells(other, column).items() if key in taken}
            merged[column] = [cells.get(key, math.nan if column == "result" else None) for key in params]
        ours["results"][name] = [merged.get(column) for column in columns]
    return ours


def _cells(row: dict[str, Any], column: str) -> dict[str, Any]:
    params = row["params"][0]
    return dict(zip(params, row.get(column) or [None] * len(params), strict=True))


def _load(path: Path) -> dict[str, Any]:
    try:
        return read_json(path)
    except ValueError as error:
        raise UsageError(f"{path} is damaged ({error}): `dsparity track` on its folder makes it again") from error
