"""Writes the image's lock from the environment that the tests ran in. `make lock` runs it.

requirements.lock has the installed version of everything that dsparity needs. cuda.lock has what the index's CUDA
build of torch needs besides, read from its metadata, so that a machine with a CPU build writes the same files.
"""

import importlib.metadata
import io
import re
import tomllib
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import pypi_simple
import requests
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from dsparity.versions.index import Index

HERE = Path(__file__).parent
#: Debian 12's and Ubuntu 24.04's.
PYTHONS = ("3.11.2", "3.12.3")
_WHEEL = re.compile(r"-(cp312-cp312|cp3\d+-abi3|(py2\.)?py3-none)-(any|manylinux.*x86_64)\.whl$")

#: From a requirement to its version and that version's own requirements.
Lookup = Callable[[Requirement], tuple[str, list[str]]]


def closure(roots: Iterable[str], lookup: Lookup) -> dict[str, str]:
    pins: dict[str, str] = {}
    seen = set()
    pending = [Requirement(root) for root in roots]
    while pending:
        wanted = pending.pop(0)  # breadth first, so that the toolkit pins a library before another asks for any
        name = canonicalize_name(wanted.name)
        if name in pins and pins[name] not in wanted.specifier:
            raise SystemExit(f"{name} {pins[name]} was chosen before {wanted} was seen")
        if (key := (name, frozenset(wanted.extras))) not in seen:
            seen.add(key)
            pins[name], needs = lookup(wanted)
            pending += [need for need in map(Requirement, needs) if _applies(need, wanted.extras)]
    return pins


def installed(index: pypi_simple.PyPISimple, wanted: Requirement) -> tuple[str, list[str]]:
    found = importlib.metadata.distribution(wanted.name)
    if not _runs_in_image(found.metadata.get("Requires-Python")):
        return offered(index, wanted)
    needs = found.requires or []
    if wanted.name == "torch":  # where the CUDA build is the installed one, its libraries still go to cuda.lock
        needs = [need for need in needs if "platform_system" not in need]
    return Version(found.version).public, needs


def offered(index: pypi_simple.PyPISimple, wanted: Requirement) -> tuple[str, list[str]]:
    """The newest version on the index that will do."""
    wheels = {
        wheel.version: wheel
        for wheel in index.get_project_page(wanted.name).packages
        if wheel.version
        and not wheel.is_yanked
        and _WHEEL.search(wheel.filename)
        and _runs_in_image(wheel.requires_python)
    }
    version = max(wanted.specifier.filter(wheels), key=Version)
    return version, parse_email(_metadata(index, wheels[version]))[0].get("requires_dist", [])


def _runs_in_image(requires_python: str | None) -> bool:
    return all(python in SpecifierSet(requires_python or "") for python in PYTHONS)


def _applies(need: Requirement, extras: set[str]) -> bool:
    linux = {"platform_system": "Linux", "sys_platform": "linux", "platform_machine": "x86_64"}
    return need.marker is None or any(
        need.marker.evaluate(linux | {"python_version": python[:4], "python_full_version": python, "extra": extra})
        for python in PYTHONS
        for extra in ("", *extras)
    )


class _RemoteFile(io.RawIOBase):
    """A file on the index, read in ranges."""

    def __init__(self, session: requests.Session, url: str, size: int) -> None:
        self._session, self._url, self._size, self._position = session, url, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        last = self._size - 1 if size < 0 else self._position + size - 1
        if last < self._position:
            return b""
        ranged = {"Range": f"bytes={self._position}-{last}"}
        with self._session.get(self._url, headers=ranged, stream=True, timeout=180) as response:
            if response.status_code != 206:
                raise SystemExit(f"the index serves neither metadata nor parts of {self._url.rpartition('/')[2]}")
            self._position += len(response.content)
            return response.content


def _metadata(index: pypi_simple.PyPISimple, wheel: pypi_simple.DistributionPackage) -> bytes:
    """Without downloading the wheel, which may be a gigabyte."""
    try:
        return index.get_package_metadata_bytes(wheel, verify=False)
    except pypi_simple.NoMetadataError:
        size = wheel.size or int(index.s.head(wheel.url, allow_redirects=True).headers["Content-Length"])
        with zipfile.ZipFile(_RemoteFile(index.s, wheel.url, size)) as archive:
            return archive.read(next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA")))


def _write(name: str, heading: str, pins: dict[str, str]) -> None:
    lines = [f"# {heading} Written by `make lock`.", *(f"{key}=={pins[key]}" for key in sorted(pins))]
    (HERE / name).write_text("\n".join(lines) + "\n")


def main() -> None:
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]
    with Index() as index:
        common = closure(
            [*project["dependencies"], *project["optional-dependencies"]["hf"]], lambda wanted: installed(index, wanted)
        )

        def beyond(wanted: Requirement) -> tuple[str, list[str]]:
            name = canonicalize_name(wanted.name)
            return (common[name], []) if name in common and name != "torch" else offered(index, wanted)

        cuda = closure([f"torch=={common['torch']}"], beyond)
    cuda = {name: version for name, version in cuda.items() if name not in common}
    _write("requirements.lock", "What the image installs.", common)
    _write("cuda.lock", "Constraints on what the CUDA build of torch brings with it.", cuda)


if __name__ == "__main__":
    main()
