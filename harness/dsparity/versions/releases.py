"""DeepSpeed's releases laid out as a git history, one commit a release, in the shape of a real checkout.

Everything in a commit comes from its archive, so every machine arrives at the same hashes.
"""

import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from dsparity.schemas.errors import UsageError
from dsparity.storage.files import cache_dir
from dsparity.versions import sdists
from dsparity.versions.git import Repository, git
from dsparity.versions.tree import PARTS

#: What `--repo` and `DSPARITY_REPO` take to mean this history.
NAME = "releases"

_BRANCH = "refs/heads/master"
_LINKS = {
    "deepspeed/accelerator": "../accelerator",
    "deepspeed/ops/csrc": "../../csrc",
    "deepspeed/ops/op_builder": "../../op_builder",
}
_GENERATED = "deepspeed/git_version_info_installed.py"


def cached() -> Repository:
    """The history as far as it has been built, which may be not at all."""
    return Repository(cache_dir("repos") / "releases.git", NAME)


def updated(progress: sdists.Progress = sdists.silently) -> Repository:
    """The history, with every release that the index or `DSPARITY_RELEASES` has."""
    history = cached()
    with FileLock(f"{history.path}.lock"):
        archives = _archives(progress)
        if not history.recover():
            shutil.rmtree(history.path, ignore_errors=True)
        git("init", "--quiet", "--bare", "--object-format=sha1", history.path)
        history.run("symbolic-ref", "HEAD", _BRANCH)
        built = {tag.removeprefix("v") for tag in history.lines("tag")}
        if archives.keys() <= built:
            return history
        dates = {version: _release_date(archive) for version, archive in archives.items()}
        order = sorted(archives, key=dates.__getitem__)
        # A release older than the tip cannot be appended: the history is laid out again from that release on.
        start = next(position for position, version in enumerate(order) if version not in built)
        parent = history.find(order[start - 1]) if start else None
        with ThreadPoolExecutor(1) as reader:  # reads the next archive while git takes this one
            contents = (reader.submit(_files, archives[version]) for version in order[start:])
            coming = next(contents)
            for version in progress(order[start:], "Building the release history"):
                files, coming = coming.result(), next(contents, coming)
                stream = _commit(version, files, dates[version], parent)
                # With --done, git refuses a stream that a kill has cut short.
                history.run("fast-import", "--quiet", "--force", "--done", stdin=stream + b"done\n")
                parent = history.find(version)
    return history


def _archives(progress: sdists.Progress) -> dict[str, Path]:
    folder = os.environ.get("DSPARITY_RELEASES")
    if not folder:
        return sdists.fetch(cache_dir("sdists"), progress)
    if not Path(folder).is_dir() or not (archives := sdists.in_folder(Path(folder))):
        raise UsageError(f"DSPARITY_RELEASES is {folder}, which holds no deepspeed-VERSION.tar.gz")
    return archives


@contextmanager
def _opened(archive: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(archive) as tar:
            yield tar
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise UsageError(f"{archive} is damaged ({error}): delete it and fetch it again") from error


def _release_date(archive: Path) -> int:
    """When the archive's metadata was written, which is seconds before its upload."""
    with _opened(archive) as tar:
        for member in tar:
            if member.name.endswith("/PKG-INFO"):
                return int(member.mtime)
        raise tarfile.TarError("it has no PKG-INFO")


def _commit(version: str, files: bytes, date: int, parent: str | None) -> bytes:
    """One release as input for `git fast-import`."""
    stream = [
        f"reset {_BRANCH}\ncommit {_BRANCH}\nmark :1\ncommitter DeepSpeed <> {date} +0000\n".encode(),
        _data(f"DeepSpeed {version}\n".encode()),
        f"from {parent}\n".encode() if parent else b"",
        b"deleteall\n",
        files,
    ]
    # The tag is upstream's name for the release. The bare ref lets asv take `0.19.5` too.
    stream += [f"reset {ref}\nfrom :1\n".encode() for ref in (f"refs/tags/v{version}", f"refs/{version}")]
    return b"".join(stream)


def _files(archive: Path) -> bytes:
    stream = []
    with _opened(archive) as tar:
        for member in tar:
            path = member.name.partition("/")[2]
            copied = any(path.startswith(f"{link}/") for link in _LINKS)
            if member.isfile() and path.partition("/")[0] in PARTS and not copied and path != _GENERATED:
                content = tar.extractfile(member)
                assert content is not None
                stream += [f"M 100644 inline {path}\n".encode(), _data(content.read())]
    for link, target in _LINKS.items():
        stream += [f"M 120000 inline {link}\n".encode(), _data(target.encode())]
    return b"".join(stream)


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)
