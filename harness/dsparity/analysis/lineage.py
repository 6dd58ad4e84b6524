"""The line of commits between the two ends of a bisection, each with its name, subject and link."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from dsparity.schemas.base import Data
from dsparity.schemas.errors import UsageError
from dsparity.versions import environments, releases, specs, tree
from dsparity.versions.git import GitError, Repository
from dsparity.versions.sdists import Progress, silently
from dsparity.versions.tree import Tree

#: A remote's host and path, without any user or token.
_REMOTE = re.compile(r"(?:(?:https?|ssh|git)://(?:[^/]*@)?|[\w.-]+@)([\w.-]+)(?::\d+/|[:/])([\w./-]+?)(?:\.git)?/?")


class Commit(Data):
    #: A release, or a full hash; or a directory, for its uncommitted edits.
    name: str
    subject: str
    link: str | None = None

    @property
    def label(self) -> str:
        return self.name[:8] if re.fullmatch("[0-9a-f]{40,}", self.name) else self.name


@dataclass(frozen=True)
class Lineage:
    repository: Repository
    #: Oldest first. A checkout's uncommitted edits may come last.
    points: tuple[str | Tree, ...]
    #: Whether GOOD is the newer end.
    backwards: bool

    def tree(self, position: int) -> Tree:
        point = self.points[position]
        return point if isinstance(point, Tree) else specs.tree_at(self.repository, point)

    def commit(self, position: int) -> Commit:
        point = self.points[position]
        if isinstance(point, Tree):
            return Commit(name=str(point.root), subject="uncommitted edits")
        subject = "".join(self.repository.lines("log", "-1", "--no-show-signature", "--format=%s", point))
        site = web_site(self.repository)
        if self.repository.name == releases.NAME:
            version = self.repository.label(point)
            return Commit(name=version, subject=subject, link=f"{site}/releases/tag/v{version}")
        return Commit(name=point, subject=subject, link=site and f"{site}/commit/{point}")


@dataclass(frozen=True)
class Releases:
    """One package's releases, with the other pins held."""

    package: str
    pins: dict[str, str]
    points: tuple[str, ...]
    backwards: bool

    def tree(self, position: int) -> Tree:
        return specs.resolve(environments.spec_of(self.pins | {self.package: self.points[position]}), None)

    def commit(self, position: int) -> Commit:
        return Commit(name=self.points[position], subject=f"{self.package} {self.points[position]}")


def _releases(good: dict[str, str], bad: dict[str, str]) -> Releases:
    from dsparity.versions.index import Index

    moving = [name for name in good if good[name] != bad.get(name)]
    if good.keys() != bad.keys() or len(moving) != 1:
        raise UsageError("GOOD and BAD must pin the same packages, and differ in one of them")
    (package,) = moving
    try:
        first, last = sorted((good[package], bad[package]), key=Version)
    except InvalidVersion as error:
        raise UsageError(f"cannot list the releases of {package}: {error}") from error
    with (index := Index()):
        offered = {one.version for one in index.files(package)}
    plain = (one for one in offered if one and re.fullmatch(r"[\d.]+(post\d+)?", one))
    inner = sorted((one for one in plain if Version(first) < Version(one) < Version(last)), key=Version)
    return Releases(package, good, (first, *inner, last), backwards=first != good[package])


def web_site(repository: Repository) -> str | None:
    """Where a repository's commits can be read: by its URL, or by a clone's `origin`."""
    urls = [specs.UPSTREAM if repository.name == releases.NAME else repository.name]
    with contextlib.suppress(GitError):
        urls += repository.lines("config", "--get", "remote.origin.url")
    match = next(filter(None, map(_REMOTE.fullmatch, urls)), None)
    return f"https://{match[1]}/{match[2]}" if match else None


def between(good: str, bad: str, repo: str | None, progress: Progress = silently) -> Lineage | Releases:
    """The ends may come in either order. A checkout stands for its HEAD, and is the default repository."""
    if any(pins := [environments.pins_of(spec) or {} for spec in (good, bad)]):
        return _releases(*pins)
    for name, spec in (("GOOD", good), ("BAD", bad)):
        if not spec or (".." in spec and not Path(spec).is_dir()):
            raise UsageError(f"{name} is {spec!r}: give one release, checkout or git ref")
    checkouts = {spec: _checkout(spec) for spec in (good, bad) if _is_directory(spec)}
    repo = repo or next((str(found.root) for found in checkouts.values()), None)
    refs = {spec: checkouts[spec].revision.commit if spec in checkouts else spec for spec in (good, bad)}
    edited = [spec for spec, found in checkouts.items() if _has_edits(found)]
    try:
        repository, commits = specs.resolve_range(f"{refs[good]}..{refs[bad]}", repo, progress)
        backwards = len(commits) == 1 and good in edited
    except UsageError as forwards:
        try:
            repository, commits = specs.resolve_range(f"{refs[bad]}..{refs[good]}", repo, progress)
        except UsageError:
            raise forwards from None
        backwards = True
    older, newer = (bad, good) if backwards else (good, bad)
    if older in edited:
        raise UsageError(f"{older} is the older end and has uncommitted edits: commit or stash them")
    points: tuple[str | Tree, ...] = (*commits, *(checkouts[spec] for spec in edited if spec == newer))
    if len(points) == 1:
        raise UsageError(f"{good} and {bad} are the same commit")
    return Lineage(repository, points, backwards)


def _is_directory(spec: str) -> bool:
    return spec.startswith(("/", ".", "~")) or Path(spec, "deepspeed").is_dir()


def _checkout(spec: str) -> Tree:
    found = specs.resolve(spec, None)
    if found.revision.commit is None:
        raise UsageError(f"{spec} is not a git checkout, so it has no history to search: use `dsparity compare`")
    return found


def _has_edits(checkout: Tree) -> bool:
    changed = Repository(checkout.root, str(checkout.root)).lines("status", "--porcelain", "--", *tree.PARTS)
    return any("__pycache__" not in line for line in changed)
