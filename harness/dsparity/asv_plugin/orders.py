"""What `dsparity track` tells asv, and asv's environment its benchmarks."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

from dsparity.analysis.reuse import Version
from dsparity.runner.launcher import Launcher, Target
from dsparity.runner.measure import measure
from dsparity.schemas.base import Data
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.storage.files import write_whole
from dsparity.storage.results import RecordFolder

_VARIABLE = "_DSPARITY_TRACK_ORDER"


class TrackOrder(Data):
    """From `dsparity track` to asv: use this launcher and these scenarios, and keep the records that exist."""

    launcher: Launcher
    selected: tuple[str, ...]
    repository_path: Path
    repository_name: str
    #: Whether a commit takes its neighbour's result of a scenario that the difference cannot reach.
    reusing: bool = True

    def send(self) -> dict[str, str]:
        """The environment that delivers it. The file goes when the launcher does."""
        path = self.launcher.parent.scratch / f"{_VARIABLE}-{os.getpid()}"
        write_whole(path, self.model_dump_json())
        return {_VARIABLE: str(path)}

    @classmethod
    def received(cls) -> Self | None:
        path = os.environ.get(_VARIABLE)
        return cls.model_validate_json(Path(path).read_bytes()) if path else None


@dataclass(frozen=True)
class CommitOrder:
    """From asv's environment to the benchmarks: the commit to measure."""

    #: None in a process that asv has started, as under `--python=same`.
    current: ClassVar["CommitOrder | None"] = None

    target: Target
    record_folder: RecordFolder
    selected: frozenset[str]
    #: The selected ids and those stored earlier. asv drops the history of a parameter that is no longer listed.
    listed: frozenset[str]
    #: Whether the records are in the folder before asv asks for them, as under `track`.
    resume: bool
    _read: dict[str, Record | None] = field(default_factory=dict)

    def measure(self, scenario: Scenario, version: Version | None = None) -> Record:
        """With the commit's `version`, its path is kept for the next commit."""

        def notify(note: str) -> None:
            with contextlib.suppress(OSError):
                activity_file(self.target.launcher).write_text(f"{scenario.id}: {note}" if note else scenario.id)

        notify("")
        return (version.measure if version else measure)(scenario, self.target, notify, timed=True)

    def stored(self, scenario_id: str) -> Record | None:
        """Read once, for all of a scenario's benchmarks."""
        if scenario_id not in self._read:
            self._read[scenario_id] = self.record_folder.get(scenario_id)
        return self._read[scenario_id]


def activity_file(launcher: Launcher) -> Path:
    """Where a benchmark says what it is doing, for `track`'s progress bar."""
    return launcher.parent.scratch / "activity"


def settings_from_environment() -> Settings:
    """Stock asv has no flags of ours, so it takes the same settings as variables."""
    given = {name: value for name in Settings.model_fields if (value := os.environ.get(f"DSPARITY_{name.upper()}"))}
    return Settings.of(given, lambda name: f"DSPARITY_{name.upper()}")


def suite_from_environment() -> str | None:
    return os.environ.get("DSPARITY_SUITE") or None
