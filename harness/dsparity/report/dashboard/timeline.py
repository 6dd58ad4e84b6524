"""Which records may stand side by side: those of one series, along one branch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from dsparity.schemas.base import Data
from dsparity.storage.results import RecordFolder
from dsparity.versions.git import Repository


class Commit(Data):
    hash: str
    label: str
    subject: str
    date: str
    #: Its place among the branch's first parents, measured or not.
    position: int


@dataclass(frozen=True)
class Stored:
    """What one series holds."""

    name: str
    #: The parameters by which asv's graphs know it.
    params: Mapping[str, str]
    #: By commit hash.
    record_folders: dict[str, RecordFolder]


@dataclass(frozen=True)
class Timeline:
    series: Stored
    branch: str
    #: Oldest first.
    commits: tuple[Commit, ...]

    @property
    def record_folders(self) -> list[RecordFolder]:
        return [self.series.record_folders[commit.hash] for commit in self.commits]


def timelines(repository: Repository, branches: Iterable[str], stored: Iterable[Stored]) -> list[Timeline]:
    """A series appears once for each branch that adds a commit to it."""
    every = list(stored)
    measured = {commit for series in every for commit in series.record_folders}
    lines = {branch: _first_parents(repository, branch, measured) for branch in branches}
    found = []
    for series in every:
        own = {
            branch: tuple(one for one in line if one.hash in series.record_folders) for branch, line in lines.items()
        }
        shown: set[Commit] = set()
        for branch, commits in sorted(own.items(), key=lambda item: -len(item[1])):
            if not shown.issuperset(commits):
                shown.update(commits)
                found.append(Timeline(series, branch, commits))
    return found


def _first_parents(repository: Repository, branch: str, wanted: set[str]) -> list[Commit]:
    log = repository.run("rev-list", "--first-parent", "--reverse", "--format=%ct %s%x00", branch, "--")
    commits = []
    for position, entry in enumerate(log.decode(errors="replace").split("\0")[:-1]):
        heading, _, rest = entry.lstrip("\n").partition("\n")
        seconds, _, subject = rest.partition(" ")
        if (name := heading.removeprefix("commit ")) in wanted:
            date = datetime.fromtimestamp(int(seconds), UTC).date().isoformat()
            label = repository.label(name)
            commits.append(Commit(hash=name, label=label, subject=subject, date=date, position=position))
    return commits
