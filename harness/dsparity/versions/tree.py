"""DeepSpeed's sources on disk, ready to import."""

import hashlib
import importlib.metadata
import importlib.util
import io
import marshal
import os
import re
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path

from dsparity.schemas.base import Data
from dsparity.schemas.errors import UsageError
from dsparity.schemas.provenance import Revision
from dsparity.storage import cache, leases
from dsparity.storage.files import cache_dir, replacing
from dsparity.versions.git import GitError, Repository

#: All that is taken from a commit.
PARTS = ("deepspeed", "accelerator", "csrc", "op_builder", "version.txt")


class Tree(Data):
    #: The folder that holds the `deepspeed` package.
    root: Path
    revision: Revision
    #: The interpreter to import it in, where that is not ours.
    python: Path | None = None

    @property
    def package(self) -> Path:
        return self.root / "deepspeed"

    def mentions(self, path: str, text: str = "") -> bool:
        """Whether the package has this file, with this text in it."""
        file = self.package / path
        return file.is_file() and text in file.read_text(errors="replace")


def installed() -> Tree:
    spec = importlib.util.find_spec("deepspeed")
    if spec is None or spec.origin is None:
        raise UsageError("DeepSpeed is not installed: install it, or name one with --deepspeed")
    return of_installed(Path(spec.origin).parent.parent, importlib.metadata.version("deepspeed"))


def of_installed(root: Path, version: str) -> Tree:
    if (root / "version.txt").is_file() and (root / "op_builder").is_dir():  # an editable install
        return of_directory(root)
    return Tree(root=root, revision=Revision(version=version, digest=_digest(root)))


def of_directory(directory: Path) -> Tree:
    """A checkout with its uncommitted edits, an unpacked sdist, or a copied package, used where it lies."""
    root = directory.resolve()
    for needed in ("deepspeed/__init__.py", "deepspeed/runtime"):
        if not (root / needed).exists():
            raise UsageError(f"{directory} is not a DeepSpeed source tree: it has no {needed}")
    commit = Repository(root, str(root)).find("HEAD") if (root / ".git").exists() else None
    return Tree(
        root=root, revision=Revision(version=_version(root), commit=commit, digest=_digest(root), spec=str(root))
    )


def of_commit(repository: Repository, commit: str, spec: str, repo: str | None) -> Tree:
    """A commit, unpacked into the cache, where it stays while the tree lives. `spec` and `repo` name it as flags."""
    root = cache_dir("trees") / commit
    checksum = cache.beside(root, "checksum")
    with cache.changing(root):
        if not (checksum.is_file() and checksum.read_bytes() == _checksum(root)):
            with replacing(root) as partial:
                export(repository, commit, PARTS, partial)
                checksum.write_bytes(_checksum(partial))
        _drop_damaged_bytecode(root)
        os.utime(root)  # the cache goes by last use
        revision = Revision(version=_version(root), commit=commit, digest=_digest(root), spec=spec, repo=repo)
        tree = Tree(root=root, revision=revision)
        leases.share_with(tree, root)
    return tree


def require_deepspeed(repository: Repository, commit: str) -> None:
    if not _read(repository, "ls-tree", commit, "--", "deepspeed"):
        raise UsageError(f"{repository.name} is not DeepSpeed: commit {commit[:8]} has no deepspeed folder")


def _read(repository: Repository, command: str, commit: str, *arguments: str) -> bytes:
    try:
        return repository.run(command, commit, *arguments)
    except GitError as error:
        ours = repository.path.is_relative_to(cache_dir("repos"))
        advice = ": delete that folder, and it will be made again" if ours else ""
        raise UsageError(f"cannot read commit {commit[:8]} from {repository.path} ({error}){advice}") from error


def export(repository: Repository, commit: str, parts: Sequence[str], root: Path) -> None:
    """Those of the parts that the commit has."""
    present = repository.lines("ls-tree", "--name-only", commit, "--", *parts)
    if present:
        with tarfile.open(fileobj=io.BytesIO(_read(repository, "archive", commit, "--", *present))) as tar:
            # Python before 3.11.4 has no filter; git itself never writes a path outside the tree.
            tar.extraction_filter = getattr(tarfile, "tar_filter", None)
            tar.extractall(root)


def _checksum(root: Path) -> bytes:
    """Of every file and link, so that a damaged copy is never judged as if it were the commit."""
    digest = hashlib.sha256()
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for path in (Path(folder, name) for name in folders + sorted(files)):
            content = bytes(path.readlink()) if path.is_symlink() else path.read_bytes() if path.is_file() else b""
            digest.update(b"%b\0%b\0" % (bytes(path).removeprefix(bytes(root)), content))
    return digest.hexdigest().encode()


def _drop_damaged_bytecode(root: Path) -> None:
    """Python trusts such a file by its header alone, and the import then fails as if DeepSpeed were broken."""
    for file in root.rglob(f"*.{sys.implementation.cache_tag}.pyc"):
        try:
            marshal.loads(file.read_bytes()[16:])
        except (EOFError, ValueError, TypeError):
            file.unlink()


def _version(root: Path) -> str:
    """From version.txt, or from the file that stands for it in a copy of an installed package."""
    for path, pattern in (
        ("version.txt", r"(\S+)"),
        ("deepspeed/git_version_info_installed.py", r"version='([^'\s]+)"),
    ):
        if (root / path).is_file() and (match := re.search(pattern, (root / path).read_text(errors="replace"))):
            return match[1]
    return "unknown"


def _digest(root: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in (root / "deepspeed").rglob("*.py") if path.is_file()):
        digest.update(bytes(path.relative_to(root)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]
