"""What `dsparity track` tells asv, and asv its benchmark processes, through files named in the environment."""

import contextlib
import os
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


class _Order(Data):
    variable: ClassVar[str]

    def send(self, launcher: Launcher) -> dict[str, str]:
        """The environment that delivers it. The file goes when the launcher does."""
        path = launcher.parent.scratch / f"{self.variable}-{os.getpid()}"
        write_whole(path, self.model_dump_json())
        return {self.variable: str(path)}

    @classmethod
    def received(cls) -> Self | None:
        path = os.environ.get(cls.variable)
        return cls.model_validate_json(Path(path).read_bytes()) if path else None


class TrackOrder(_Order):
    """From `dsparity track` to asv: use this launcher and these scenarios, and keep the records that exist."""

    variable = "_DSPARITY_TRACK_ORDER"
    launcher: Launcher
    selected: tuple[str, ...]
    repository_path: Path
    repository_name: str
    #: Whether a commit takes its neighbour's result of a scenario that the difference cannot reach.
    reusing: bool = True


class CommitOrder(_Order):
    """From asv's environment to the benchmarks: the commit to measure."""

    variable = "_DSPARITY_COMMIT_ORDER"
    target: Target
    record_folder: RecordFolder
    selected: frozenset[str]
    #: The selected ids and those stored earlier. asv drops the history of a parameter that is no longer listed.
    listed: frozenset[str]
    resume: bool

    def measure(self, scenario: Scenario, version: Version | None = None) -> Record:
        """With the commit's `version`, its path is kept for the next commit."""

        def notify(note: str) -> None:
            with contextlib.suppress(OSError):
                activity_file(self.target.launcher).write_text(f"{scenario.id}: {note}" if note else scenario.id)

        notify("")
        return (version.measure if version else measure)(scenario, self.target, notify, timed=True)

    def hand_over(self, record: Record) -> None:
        """Stores a record that was measured ahead. asv's benchmarks then take it, even if it is not settled."""
        kept = self.record_folder.keep(record)
        if not kept.settled:
            self.ahead.put(kept)

    @property
    def ahead(self) -> RecordFolder:
        return RecordFolder(folder=self.target.launcher.parent.scratch / "ahead" / self.record_folder.folder.name)


def activity_file(launcher: Launcher) -> Path:
    """Where a benchmark says what it is doing, for `track`'s progress bar."""
    return launcher.parent.scratch / "activity"


def settings_from_environment() -> Settings:
    """Stock asv has no flags of ours, so it takes the same settings as variables."""
    given = {name: value for name in Settings.model_fields if (value := os.environ.get(f"DSPARITY_{name.upper()}"))}
    return Settings.of(given, lambda name: f"DSPARITY_{name.upper()}")


def suite_from_environment() -> str | None:
    return os.environ.get("DSPARITY_SUITE") or None
