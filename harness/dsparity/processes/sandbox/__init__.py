"""Keeps a job's processes, and all that they start, from changing the user's files.

Where the kernel allows an overlay, they see every file in its place and their changes go to the job's folder.
Elsewhere they work in a copy of the folders that they were given, and Landlock refuses any other write.
"""

import os
import re
import tempfile
from pathlib import Path

from dsparity.processes.job import Failure
from dsparity.processes.sandbox import landlock, mirror, overlay
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.scenario import Sandbox
from dsparity.storage.files import cache_dir, shell_safe

#: The parts of the cache that a rank writes.
_CACHES = ("scratch", "ops", "objects", "inductor", "triton")
#: An overlay may refuse to rename a folder, or to change a file of another group's.
_OVERLAY_FELL_SHORT = re.compile(
    r"Invalid cross-device link|Value too large for defined data type|Read-only file system|Device or resource busy"
)
_REFUSED = re.compile(r"Permission denied|cannot be opened|unable to open database file|readonly database")
_WAYS_ON = (
    "allow user namespaces (in Docker: --cap-add SYS_ADMIN --security-opt apparmor=unconfined), "
    "or add --allow-writes to let it change your real files"
)

#: The stand-in for the root folder, in a process that works in copies.
_mirror: Path | None = None


def enter(sandbox: Sandbox, folder: Path) -> None:
    """`folder` is the job's. Raises `HarnessError` where the files cannot be kept safe."""
    scratch = folder.resolve() / "sandbox"
    scratch.mkdir(mode=0o700)
    writable = [Path(tempfile.gettempdir()).resolve(), *(cache_dir(part).resolve() for part in _CACHES)]
    try:
        if sandbox.overlay and overlay.is_offered(scratch / "trial"):
            overlay.enter(scratch, writable)
        elif landlock.is_offered():
            _enter_copies(sandbox, scratch, writable)
        else:
            raise HarnessError(
                "the script was not run, since this kernel cannot keep it from changing your files: "
                f"use Linux 6.2 or later with Landlock, or {_WAYS_ON}"
            )
    except OSError as error:
        raise HarnessError(f"cannot keep the script from changing your files ({error}): {_WAYS_ON}") from error


def seen(word: str) -> str:
    """An argument as this process must write it. An absolute path, alone or after `=`, may have moved to a copy."""
    start, path = _split(word)
    if _mirror is None or path is None or not path.is_absolute():
        return word
    return f"{start}{mirror.twin(_mirror, path)}{'/' if word.endswith('/') else ''}"


def needs_copies(failure: Failure) -> bool:
    return bool(_OVERLAY_FELL_SHORT.search(failure.message))


def advice(said: str) -> str | None:
    """What to do, if these words of a failing script show that one of its writes was refused."""
    if _mirror is None or not (refusal := _REFUSED.search(said)):
        return None
    line = next(line for line in said.splitlines() if refusal[0] in line).strip().replace(str(_mirror), "")[-200:]
    return (
        f"the script was kept from changing a file ({line}). Here it works in copies of its working directory and of "
        "the paths among its arguments, up to 4 GiB: give it a new folder that way, or add --allow-writes to let it "
        "change your real files"
    )


def _enter_copies(sandbox: Sandbox, scratch: Path, writable: list[Path]) -> None:
    global _mirror
    from huggingface_hub import constants  # slow to import

    datasets = os.environ.get("HF_DATASETS_CACHE") or str(Path(constants.HF_HOME, "datasets"))  # reading locks it
    wanted = [sandbox.folder / path for _, path in map(_split, (sandbox.folder, *sandbox.words, datasets)) if path]
    if shared := next((one for one in wanted if one.resolve().is_relative_to(overlay.SHARED_MEMORY)), None):
        raise HarnessError(f"{shared} cannot be kept safe, since ranks must write to /dev/shm: move it, or {_WAYS_ON}")
    _mirror = scratch / "copy"
    mirror.make(_mirror, wanted, beside=[*writable, cache_dir("scratch").resolve().parent])
    (scratch / "tmp").mkdir()  # on the copies' disk, so that a file can be renamed into place
    tempfile.tempdir = os.environ["TMPDIR"] = str(shell_safe(scratch / "tmp", longest=60))
    os.environ["HF_DATASETS_CACHE"] = seen(datasets)
    landlock.restrict([*writable, *filter(Path.is_dir, [overlay.SHARED_MEMORY])])


def _split(word: str) -> tuple[str, Path | None]:
    """The path is one that leaves the working directory, and whose first folder exists."""
    found = re.fullmatch(r"([-+\w.]+=)?((/[^/\n]+|\.\.(?=/))[^\n]*|/)", word)
    if found and os.path.exists(found[3] or "/"):  # noqa: PTH110  Path's raises for a long word
        return found[1] or "", Path(found[2])
    return word, None
