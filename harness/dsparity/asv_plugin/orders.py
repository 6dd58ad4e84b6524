"""What `dsparity track` tells asv, and asv its benchmark processes, through files named in the environment."""

import os
from pathlib import Path
from typing import ClassVar, Self

from pydantic import ValidationError

from dsparity.history.store import Shelf
from dsparity.records.base import Data
from dsparity.records.errors import UsageError
from dsparity.records.files import write_whole
from dsparity.runner.station import Rig, Settings, Station


class _Order(Data):
    variable: ClassVar[str]

    def send(self, station: Station) -> dict[str, str]:
        """The environment that delivers it. The file goes when the station does."""
        path = station.parent.scratch / f"{self.variable}-{os.getpid()}"
        write_whole(path, self.model_dump_json())
        return {self.variable: str(path)}

    @classmethod
    def received(cls) -> Self | None:
        path = os.environ.get(cls.variable)
        return cls.model_validate_json(Path(path).read_bytes()) if path else None


class TrackOrder(_Order):
    """From `dsparity track` to asv: use this station and these scenarios, and keep the records that exist."""

    variable = "_DSPARITY_TRACK_ORDER"
    station: Station
    selected: tuple[str, ...]
    repository_path: Path
    repository_name: str


class CommitOrder(_Order):
    """From asv's environment to the benchmarks: the commit to measure."""

    variable = "_DSPARITY_COMMIT_ORDER"
    rig: Rig
    shelf: Shelf
    selected: frozenset[str]
    #: The selected ids and those stored earlier. asv drops the history of a parameter that is no longer listed.
    listed: frozenset[str]
    resume: bool


def activity_file(station: Station) -> Path:
    """Where a benchmark says what it is doing, for `track`'s progress bar."""
    return station.parent.scratch / "activity"


def settings_from_environment() -> Settings:
    """Stock asv has no flags of ours, so it takes the same settings as variables."""
    given = {name: value for name in Settings.model_fields if (value := os.environ.get(f"DSPARITY_{name.upper()}"))}
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        name, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
        raise UsageError(f"DSPARITY_{name.upper()} is {given[name]!r}: {problem}") from error


def suite_from_environment() -> str | None:
    return os.environ.get("DSPARITY_SUITE") or None
