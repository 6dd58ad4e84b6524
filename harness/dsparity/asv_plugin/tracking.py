"""Fills a results folder over a range of commits, measuring only what it lacks."""

from collections.abc import Sequence
from pathlib import Path

from dsparity.analysis.comparison import Watcher
from dsparity.asv_plugin import driver
from dsparity.asv_plugin.orders import TrackOrder, activity_file
from dsparity.processes import shortage
from dsparity.runner.launcher import Launcher
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.storage.results import RecordFolder
from dsparity.versions.git import Repository


class Tracking:
    def __init__(
        self,
        launcher: Launcher,
        repository: Repository,
        commits: Sequence[str],
        scenarios: Sequence[Scenario],
        out: Path,
        *,
        reusing: bool = True,
    ) -> None:
        self._launcher, self._repository, self._out, self._reusing = launcher, repository, out, reusing
        self._ids = tuple(scenario.id for scenario in scenarios)
        self._series = launcher.series
        self._folders = {commit: RecordFolder.of(out / "results", self._series, commit) for commit in commits}
        self._labels = {commit: repository.label(commit) for commit in commits}
        #: By commit, the ids to measure, each with the time of the unusable record that is there, if any.
        self._missing = {
            commit: {
                one.id: _written(folder, one.id)
                for one in scenarios
                if not folder.settled(one, launcher.settings, reusing)
            }
            for commit, folder in self._folders.items()
        }

    @property
    def missing(self) -> int:
        return sum(map(len, self._missing.values()))

    def run(self, watcher: Watcher) -> None:
        results = self._out / "results"
        commits = [
            commit
            for commit in self._folders
            if self._missing[commit] or not driver.is_stored(results, self._series, commit, self._ids)
        ]
        if commits:
            order = TrackOrder(
                launcher=self._launcher,
                selected=self._ids,
                repository_path=self._repository.path,
                repository_name=self._repository.name,
                reusing=self._reusing,
            )
            try:
                driver.run(order, commits, self._out, lambda: self._report(watcher))
            except HarnessError as error:
                raise HarnessError(self._full_disk() or str(error)) from error

    def records(self) -> list[tuple[str, list[Record]]]:
        """Each commit's label and records, oldest first."""
        history = []
        for commit, folder in self._folders.items():
            records = [record for name in self._ids if (record := folder.get(name))]
            if len(records) < len(self._ids):
                raise HarnessError(
                    self._full_disk()
                    or f"asv left no record of some scenarios at {self._labels[commit]}: try them with `dsparity run`"
                )
            history.append((self._labels[commit], records))
        return history

    def _full_disk(self) -> str | None:
        lack = shortage.of_disk(self._out) or shortage.of_disk(self._launcher.parent.scratch)
        return lack and f"{lack}: make room, and the same command goes on"

    def _report(self, watcher: Watcher) -> None:
        for commit, missing in self._missing.items():
            folder = self._folders[commit]
            for name in [name for name, written in missing.items() if _written(folder, name) != written]:
                del missing[name]
                record = folder.get(name)
                reused = ", reused" if record and record.carried_from else ""
                watcher.advance(f"{self._labels[commit]} {name} {record.status if record else ''}{reused}")
            if missing:
                activity = activity_file(self._launcher)
                watcher.begin(f"{self._labels[commit]} {activity.read_text() if activity.exists() else ''}")
                return


def _written(folder: RecordFolder, scenario_id: str) -> int | None:
    path = folder.path(scenario_id)
    return path.stat().st_mtime_ns if path.exists() else None
