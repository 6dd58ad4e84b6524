"""Fills a results folder over a range of commits, measuring only what it lacks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from dsparity.asv_plugin import driver
from dsparity.asv_plugin.orders import TrackOrder, activity_file
from dsparity.history.series import series_of
from dsparity.history.store import Shelf
from dsparity.ranks import shortage
from dsparity.records.errors import HarnessError
from dsparity.records.record import Record
from dsparity.records.scenario import Scenario
from dsparity.runner.station import Station
from dsparity.subject.git import Repository


class Watcher(Protocol):
    def begin(self, item: str) -> None: ...

    def advance(self, line: str | None = None) -> None: ...


class Tracking:
    def __init__(
        self, station: Station, repository: Repository, commits: Sequence[str], scenarios: Sequence[Scenario], out: Path
    ) -> None:
        self._station, self._repository, self._out = station, repository, out
        self._ids = tuple(scenario.id for scenario in scenarios)
        self._series = series_of(station)
        self._shelves = {commit: Shelf.of(out / "results", self._series, commit) for commit in commits}
        self._labels = {commit: repository.label(commit) for commit in commits}
        #: By commit, the ids to measure, each with the time of the unusable record that is there, if any.
        self._missing = {
            commit: {one.id: _written(shelf, one.id) for one in scenarios if not shelf.settled(one, station.settings)}
            for commit, shelf in self._shelves.items()
        }

    @property
    def missing(self) -> int:
        return sum(map(len, self._missing.values()))

    def run(self, watcher: Watcher) -> None:
        results = self._out / "results"
        commits = [
            commit
            for commit in self._shelves
            if self._missing[commit] or not driver.is_stored(results, self._series, commit, self._ids)
        ]
        if commits:
            order = TrackOrder(
                station=self._station,
                selected=self._ids,
                repository_path=self._repository.path,
                repository_name=self._repository.name,
            )
            try:
                driver.run(order, commits, self._out, lambda: self._report(watcher))
            except HarnessError as error:
                raise HarnessError(self._full_disk() or str(error)) from error

    def records(self) -> list[tuple[str, list[Record]]]:
        """Each commit's label and records, oldest first."""
        history = []
        for commit, shelf in self._shelves.items():
            records = [record for name in self._ids if (record := shelf.get(name))]
            if len(records) < len(self._ids):
                raise HarnessError(
                    self._full_disk()
                    or f"asv left no record of some scenarios at {self._labels[commit]}: try them with `dsparity run`"
                )
            history.append((self._labels[commit], records))
        return history

    def _full_disk(self) -> str | None:
        lack = shortage.of_disk(self._out) or shortage.of_disk(self._station.parent.scratch)
        return lack and f"{lack}: make room, and the same command goes on"

    def _report(self, watcher: Watcher) -> None:
        for commit, missing in self._missing.items():
            shelf = self._shelves[commit]
            for name in [name for name, written in missing.items() if _written(shelf, name) != written]:
                del missing[name]
                record = shelf.get(name)
                watcher.advance(f"{self._labels[commit]} {name} {record.status if record else ''}")
            if missing:
                activity = activity_file(self._station)
                watcher.begin(f"{self._labels[commit]} {activity.read_text() if activity.exists() else ''}")
                return


def _written(shelf: Shelf, scenario_id: str) -> int | None:
    path = shelf.path(scenario_id)
    return path.stat().st_mtime_ns if path.exists() else None
