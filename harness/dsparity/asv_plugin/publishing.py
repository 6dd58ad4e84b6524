"""`asv publish` over the stored results of one repository."""

from collections.abc import Sequence
from pathlib import Path

from asv.results import iter_results

from dsparity.asv_plugin import driver
from dsparity.records.errors import UsageError
from dsparity.subject.git import Repository


def require_replaceable(html: Path) -> None:
    """asv deletes this folder before it publishes."""
    if html.exists() and not (html.is_dir() and ((html / "asv.js").exists() or not any(html.iterdir()))):
        raise UsageError(f"{html} is not a dashboard, and publishing would delete it: choose another --out")


def publish(repository: Repository, out: Path) -> int:
    """Write the dashboard. Returns how many stored commits were left out, being another repository's."""
    require_replaceable(out / "html")
    stored = {result.commit_hash for result in iter_results(str(out / "results"))}
    commits = [commit for commit in repository.lines("rev-list", "--all", "--date-order") if commit in stored]
    if not commits:
        raise UsageError(f"{out / 'results'} holds no results for {repository.name}: run `dsparity track` first")
    with driver.workplace(out, {"branches": _branches(repository, commits)}) as folder:
        only = ["--", " ".join(["--no-walk", *commits])] if len(commits) < len(stored) else []
        driver.call(["publish", "--no-pull", *only], folder, {"DSPARITY_REPO": repository.name}, lambda: None)
    return len(stored) - len(commits)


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
