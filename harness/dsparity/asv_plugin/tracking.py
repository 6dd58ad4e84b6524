"""Fills a results folder over a range of commits, measuring only what it lacks."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from dsparity.analysis.comparison import Watcher
from dsparity.asv_plugin import driver
from dsparity.asv_plugin.orders import TrackOrder, activity_file
from dsparity.processes import shortage
from dsparity.runner.launcher import Launcher
from dsparity.runner.plan import build_wait
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.storage.results import RecordFolder
from dsparity.versions.git import Repository

#: The commits of one call of asv. The dashboard can be written only between calls, since it would disturb timings.
_ROUND = 5
#: The most of a run's time that goes to publishing before its end.
_PUBLISHING_SHARE = 0.15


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
        self._soon = tuple(one.id for one in scenarios if not (any(build_wait(one)) or one.gpu_branches or one.large))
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

    def run(self, watcher: Watcher) -> Iterator[None]:
        """Yields between rounds, whenever there is enough that is new to be worth publishing."""
        results, published, started = self._out / "results", 0.0, time.monotonic()
        for ids, due in self._rounds():
            commits = [
                commit
                for commit in due
                if self._missing[commit].keys() & ids or not driver.is_stored(results, self._series, commit, ids)
            ]
            if commits:
                self._measure(ids, commits, watcher)
            if commits and self.missing and published <= _PUBLISHING_SHARE * (time.monotonic() - started):
                before = time.monotonic()
                yield
                published += time.monotonic() - before

    def _rounds(self) -> Iterator[tuple[tuple[str, ...], list[str]]]:
        """What needs no build comes first on the first few commits, so that a new user soon has a dashboard."""
        commits = list(self._folders)
        if 0 < len(self._soon) < len(self._ids) and not (self._out / "html").exists():
            yield self._soon, commits[:1]
            yield self._soon, commits[1:_ROUND]
        for start in range(0, len(commits), _ROUND):
            yield self._ids, commits[start : start + _ROUND]

    def _measure(self, ids: tuple[str, ...], commits: list[str], watcher: Watcher) -> None:
        order = TrackOrder(
            launcher=self._launcher,
            selected=ids,
            repository_path=self._repository.path,
            repository_name=self._repository.name,
            reusing=self._reusing,
        )
        try:
            driver.run(order, commits, self._out, lambda: self._report(commits, ids, watcher))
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

    def _report(self, commits: Sequence[str], ids: Sequence[str], watcher: Watcher) -> None:
        for commit in commits:
            folder, missing = self._folders[commit], self._missing[commit]
            for name in [name for name, written in missing.items() if _written(folder, name) != written]:
                del missing[name]
                record = folder.get(name)
                reused = ", reused" if record and record.carried_from else ""
                watcher.advance(f"{self._labels[commit]} {name} {record.status if record else ''}{reused}")
            if missing.keys() & ids:
                activity = activity_file(self._launcher)
                watcher.begin(f"{self._labels[commit]} {activity.read_text() if activity.exists() else ''}")
                return


def _written(folder: RecordFolder, scenario_id: str) -> int | None:
    path = folder.path(scenario_id)
    return path.stat().st_mtime_ns if path.exists() else None
