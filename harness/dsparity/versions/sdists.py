"""DeepSpeed's source archives, from the package index that pip is set to use or from a folder."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from packaging.version import Version

#: The oldest release that trains under a supported torch.
OLDEST = Version("0.14.4")

#: Wraps a long loop, to show how far it has come.
Progress = Callable[[Sequence[str], str], Iterable[str]]

_FILENAME = re.compile(r"deepspeed-(\d+\.\d+\.\d+)\.tar\.gz")


def silently(items: Sequence[str], _description: str) -> Iterable[str]:
    return items


def in_folder(folder: Path) -> dict[str, Path]:
    """The archives in a folder, by version."""
    return {version: path for path in folder.iterdir() if (version := _version_of(path.name))}


def fetch(folder: Path, progress: Progress = silently) -> dict[str, Path]:
    """Download the releases that the folder lacks, each checked by its hash, and return all that it then holds.

    A yanked release is not downloaded. One that the folder has stays, since the history's hashes rest on it.
    """
    from dsparity.versions.index import Index  # most runs fetch nothing

    with (index := Index()):
        files = index.files("DeepSpeed", "; without a network, set DSPARITY_RELEASES to a folder of them")
        offered = {version: file for file in files if (version := _version_of(file.filename))}
        for version in progress(sorted(offered.keys() - in_folder(folder).keys()), "Downloading releases"):
            index.download(offered[version], folder)
    return in_folder(folder)


def _version_of(filename: str) -> str | None:
    match = _FILENAME.fullmatch(filename)
    return match[1] if match and Version(match[1]) >= OLDEST else None
