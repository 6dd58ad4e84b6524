"""Where the tests of a DeepSpeed are. A checkout and a commit have them, and a release does not."""

import os
from pathlib import Path

from dsparity.storage import cache, leases
from dsparity.storage.files import cache_dir, replacing
from dsparity.versions import specs
from dsparity.versions.git import GitError, Repository
from dsparity.versions.tree import Tree, export

_PARTS = ("tests/unit", "tests/pytest.ini")


def folder_of(tree: Tree) -> Path | None:
    """The one that holds `unit/`. A commit's is unpacked into the cache, and stays there while the tree lives."""
    if (tree.root / _PARTS[0]).is_dir():
        return tree.root / "tests"
    repository, commit = _repository(tree), tree.revision.commit
    if repository is None or commit is None or not repository.lines("ls-tree", "--name-only", commit, *_PARTS):
        return None
    root = cache_dir("trees") / f"{commit}-tests"
    with cache.changing(root):
        if not root.is_dir():
            with replacing(root) as partial:
                export(repository, commit, _PARTS, partial)
        os.utime(root)  # the cache goes by last use
        leases.share_with(tree, root)
    return root / "tests"


def older_first(base: Tree, head: Tree) -> tuple[Tree, Tree]:
    """The base is the older, unless the head is a commit that it descends from."""
    repository, commits = _repository(base), (head.revision.commit, base.revision.commit)
    if repository is None or not (commits[0] and commits[1]) or commits[0] == commits[1] or not head.revision.repo:
        return base, head
    try:
        repository.run("merge-base", "--is-ancestor", commits[0], commits[1])
    except GitError:
        return base, head
    return head, base


def _repository(tree: Tree) -> Repository | None:
    if tree.revision.repo:
        return specs.open_repository(tree.revision.repo, update=False)
    return Repository(tree.root, str(tree.root)) if (tree.root / ".git").exists() else None
