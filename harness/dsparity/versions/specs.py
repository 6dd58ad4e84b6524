"""From what a user types to a tree or a range of commits."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from dsparity.schemas.errors import UsageError
from dsparity.storage import cache, leases
from dsparity.storage.files import cache_dir, replacing
from dsparity.versions import environments, releases, tree
from dsparity.versions.git import GitError, Repository, git
from dsparity.versions.sdists import OLDEST, Progress, silently
from dsparity.versions.tree import Tree

UPSTREAM = "https://github.com/deepspeedai/DeepSpeed.git"

_RELEASE = re.compile(r"v?(\d+\.\d+\.\d+)")
_URL = re.compile(r"[a-z+]+://.+|[\w.-]+@[\w.-]+:.+")


def resolve(spec: str | None, repo: str | None, progress: Progress = silently) -> Tree:
    """A release, a directory, a git ref of `repo`, pins or an interpreter. With nothing, the installed DeepSpeed."""
    if spec is None and repo is None:
        return tree.installed()
    spec = "HEAD" if spec is None else spec
    if not spec:
        raise UsageError("--deepspeed is empty: give a release, a directory or a git ref")
    if pins := environments.pins_of(spec):
        found = resolve(pins.pop("deepspeed", None), None, progress)
        return _in(environments.interpreter(pins) if pins else None, found, spec)
    if "/" in spec and (python := Path(spec).expanduser().absolute()).is_file():
        own = environments.deepspeed_of(python)
        return _in(python, tree.of_installed(*own) if own else tree.installed(), str(python))
    # A bare name is a directory only when it holds DeepSpeed or there is no repository to look it up in.
    directory = Path(spec).expanduser()
    if spec.startswith(("/", ".", "~")) or (directory / "deepspeed").is_dir() or (repo is None and directory.is_dir()):
        if not directory.is_dir():
            raise UsageError(f"{spec} is not a directory")
        return tree.of_directory(directory)
    repository = _repository_for([spec], repo, progress)
    if repository.find(spec) is None and _RELEASE.fullmatch(spec):
        repository = _repository_for([spec], None, progress)  # a fork need not have upstream's tags
    return tree_at(repository, _commit(repository, spec))


def _in(python: Path | None, found: Tree, spec: str) -> Tree:
    return found.replace(python=python, revision=found.revision.replace(spec=spec, repo=None))


def resolve_range(span: str, repo: str | None, progress: Progress = silently) -> tuple[Repository, list[str]]:
    """The commits of FIRST..LAST, oldest first, both ends included. A single name is a range of one."""
    return resolve_ranges([span], repo, progress)


def resolve_ranges(
    spans: Sequence[str], repo: str | None, progress: Progress = silently
) -> tuple[Repository, list[str]]:
    """The commits of several ranges, each once, oldest first."""
    repository = _repository_for([end for span in spans for end in _ends(span)], repo, progress)
    commits = {commit: None for span in spans for commit in _commits(repository, span)}
    if len(spans) == 1:
        return repository, list(commits)
    return repository, [
        one for one in repository.lines("rev-list", "--topo-order", "--reverse", *commits) if one in commits
    ]


def _ends(span: str) -> list[str]:
    ends = span.split("..")
    if len(ends) > 2 or not all(ends) or "..." in span:
        raise UsageError(f"{span!r} is not a range: write FIRST..LAST, such as 0.19.9..0.20.3")
    return ends


def _commits(repository: Repository, span: str) -> list[str]:
    ends = _ends(span)
    commits = repository.span(_commit(repository, ends[0]), _commit(repository, ends[-1]))
    if commits is None:
        raise UsageError(f"{ends[0]} does not come before {ends[-1]} in {repository.name}")
    return commits


def tree_at(repository: Repository, commit: str) -> Tree:
    if repository.name == releases.NAME:
        return tree.of_commit(repository, commit, spec=repository.label(commit), repo=None)
    return tree.of_commit(repository, commit, spec=commit, repo=repository.name)


def open_repository(repo: str, progress: Progress = silently, *, update: bool = True) -> Repository:
    """The release history, a local clone, or a mirror of a URL. Without `update`, a cached copy is used as it is."""
    if repo == releases.NAME:
        return releases.cached() if not update and releases.cached().find("HEAD") else releases.updated(progress)
    if _URL.fullmatch(repo):
        for _ in progress(["the repository"], "Fetching"):  # one item, for the sake of its clock
            mirror = _mirror(repo, update)
        return mirror
    path = Path(repo).expanduser().resolve()
    if not ((path / ".git").exists() or (path / "objects").is_dir()):
        raise UsageError(f"{repo} is not a git repository: give a URL, a clone's folder, or {releases.NAME!r}")
    repository = Repository(path, str(path))
    try:
        repository.run("rev-parse", "HEAD")
    except GitError as error:
        raise UsageError(f"cannot read the repository {repo}: {error}") from error
    return repository


def _repository_for(refs: list[str], repo: str | None, progress: Progress) -> Repository:
    if repo in (None, releases.NAME) and all(map(_RELEASE.fullmatch, refs)):
        for ref in refs:
            if Version(ref) < OLDEST:
                raise UsageError(f"release {ref} is too old: {OLDEST} is the first that trains under a supported torch")
        return open_repository(releases.NAME, progress, update=not all(map(releases.cached().find, refs)))
    if repo is not None:
        return open_repository(repo, progress)
    try:
        return open_repository(UPSTREAM, progress)
    except UsageError as error:
        raise UsageError(f"{'..'.join(refs)!r} names no release or directory, and as a git ref: {error}") from error


def _commit(repository: Repository, ref: str) -> str:
    commit = repository.find(ref)
    if commit is None and repository.name == releases.NAME:
        raise UsageError(f"DeepSpeed has no release {ref}; the newest is {repository.label('HEAD')}")
    if commit is None:
        raise UsageError(f"{repository.name} has no branch, tag or commit named {ref!r}")
    tree.require_deepspeed(repository, commit)
    return commit


def _mirror(url: str, update: bool) -> Repository:
    public_url = re.sub(r"(?<=://)[^/@]*@", "", url) if url.startswith("http") else url  # records must hold no token
    mirror = Repository(
        cache_dir("repos") / f"{hashlib.sha256(os.fsencode(public_url)).hexdigest()[:16]}.git", public_url
    )
    leases.share_with(mirror, mirror.path)
    try:
        with cache.changing(mirror.path):
            if not mirror.recover():
                with replacing(mirror.path) as partial:
                    git("clone", "--quiet", "--mirror", "--", url, partial)
            elif update:
                mirror.run("fetch", "--quiet", "--prune", "--", url, "+refs/*:refs/*")
            os.utime(mirror.path)  # the cache goes by last use
    except GitError as error:
        raise UsageError(f"cannot reach {public_url} ({str(error).replace(url, public_url)})") from error
    return mirror
