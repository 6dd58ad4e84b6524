"""Keeps a results folder fit for asv, through kills, damage and a second `track`."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.results import Results

from dsparity.storage import leases
from dsparity.storage.files import read_json, write_whole

Tell = Callable[[str], None]


@contextlib.contextmanager
def keeping(results: Path, tell: Tell) -> Iterator[None]:
    """Have the folder alone, cleared of half-written files, and with those that asv cannot read set aside."""
    results.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(leases.exclusive(results))
        except BlockingIOError:
            tell(f"another run is writing to {results}: waiting for it")
            stack.enter_context(leases.exclusive(results, wait=True))
        for partial in results.rglob(".*.partial"):
            partial.unlink()
        for file in (*results.glob("benchmarks.json"), *sorted(results.glob("*/*.json"))):
            if _is_damaged(file):
                aside = file.replace(file.with_suffix(".damaged"))
                tell(f"{file} is damaged, and is now {aside.name}: `dsparity track` makes it again from the records")
        yield


def write_json(path: str, data: Any, api_version: int | None = None, compact: bool = False) -> None:
    """Stands in for asv's function, which writes in place, so that a kill or a full disk would leave half a file."""
    data = data if api_version is None else {**data, "version": api_version}
    write_whole(Path(path), json.dumps(data) if compact else json.dumps(data, indent=4, sort_keys=True))


def _is_damaged(file: Path) -> bool:
    try:
        version = read_json(file)["version"]
        # A file from another version of asv is not damaged, and asv says what to do with it.
        if file.name not in ("benchmarks.json", "machine.json") and version == Results.api_version:
            Results.load(str(file))
    except (util.UserError, ValueError, LookupError, TypeError, AttributeError):
        return True
    return False
