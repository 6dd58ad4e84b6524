"""`asv publish` over the stored results of one repository."""

from collections.abc import Sequence
from pathlib import Path

from asv.results import Results, iter_results_paths
from asv.util import UserError
from filelock import FileLock

from dsparity.asv_plugin import driver
from dsparity.schemas.errors import UsageError
from dsparity.storage.files import replacing
from dsparity.versions.git import Repository


def require_replaceable(html: Path) -> None:
    """Publishing deletes what this folder held."""
    if html.exists() and not (html.is_dir() and ((html / "asv.js").exists() or not any(html.iterdir()))):
        raise UsageError(f"{html} is not a dashboard, and publishing would delete it: choose another --out")


def publish(repository: Repository, out: Path) -> list[str]:
    """Write the dashboard. Returns a line for each thing that was left out of it."""
    html = (out / "html").resolve()
    require_replaceable(out / "html")
    stored, notes = _stored_commits(out / "results")
    commits = [commit for commit in repository.lines("rev-list", "--all", "--date-order") if commit in stored]
    if not commits:
        raise UsageError(f"{out / 'results'} holds no results for {repository.name}: run `dsparity track` first")
    only = []
    if foreign := len(stored) - len(commits):
        notes.append(f"{foreign} stored commit(s) are not in {repository.name}: kept, but left out of the dashboard")
        only = ["--", " ".join(["--no-walk", *commits])]
    with (
        FileLock(html.with_name(f".{html.name}.lock")),
        replacing(html) as fresh,
        driver.workplace(out, {"branches": _branches(repository, commits)}) as folder,
    ):
        arguments = ["publish", "--no-pull", "--html-dir", str(fresh), *only]
        driver.call(arguments, folder, {"DSPARITY_REPO": repository.name}, lambda: None)
    return notes


def _stored_commits(results: Path) -> tuple[set[str], list[str]]:
    commits, notes = set(), []
    for folder, name, machine in iter_results_paths(str(results)):
        path = Path(folder, name)
        try:
            commits.add(Results.load(str(path), machine).commit_hash)
        except UserError:
            notes.append(f"{path} is damaged and left out of the dashboard: `dsparity track` makes it again")
    return commits, notes


def _branches(repository: Repository, commits: Sequence[str]) -> list[str]:
    """Enough branches to hold the commits, given newest first. asv draws nothing that is on none of them."""
    branches: list[str] = []
    left = set(commits)
    for commit in commits:
        if commit in left:
            containing = repository.lines(
                "for-each-ref", "--format=%(refname:short)", "--contains", commit, "refs/heads"
            )
            for name in (repository.branch(), *containing, commit):
                if commit in (line := set(repository.lines("rev-list", "--first-parent", name, "--"))):
                    branches.append(name)
                    left -= line
                    break
    return branches
