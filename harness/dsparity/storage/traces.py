"""The path that each scenario took through one DeepSpeed, kept in the cache with its result."""

import contextlib
from pathlib import Path

from pydantic import TypeAdapter

from dsparity.schemas.base import Data
from dsparity.schemas.lines import Lines
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.storage import leases
from dsparity.storage.files import cache_dir, file_name, write_whole

_OF_IMPORT, _LINES = "import.json", TypeAdapter(Lines)


class Trace(Data):
    record: Record
    #: The names of the parts of the source that its ranks entered. None where that cannot be known.
    parts: frozenset[str] | None
    #: Whether they include those of its timed and metered steps.
    rehearsed: bool = False


class Traces:
    def __init__(self, name: str) -> None:
        self._folder = cache_dir("paths") / name

    def put(self, scenario: Scenario, timed: bool, trace: Trace) -> None:
        self._write(self._file(scenario, timed), trace.model_dump_json())

    def get(self, scenario: Scenario, timed: bool) -> Trace | None:
        try:
            trace = Trace.model_validate_json(self._file(scenario, timed).read_bytes())
        except (OSError, ValueError):
            return None
        return trace if trace.record.fingerprint == scenario.fingerprint else None

    def put_import(self, lines: Lines) -> None:
        self._write(self._folder / _OF_IMPORT, _LINES.dump_json(lines).decode())

    def get_import(self) -> Lines | None:
        try:
            return _LINES.validate_json((self._folder / _OF_IMPORT).read_bytes())
        except (OSError, ValueError):
            return None

    def _write(self, file: Path, text: str) -> None:
        with contextlib.suppress(OSError), leases.shared(self._folder):  # without it there is only more to run
            write_whole(file, text)

    def _file(self, scenario: Scenario, timed: bool) -> Path:
        return self._folder / file_name(scenario.id, ".timed.json" if timed else ".json")
