"""The options that several commands share."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from dsparity.processes.cluster import under_torchrun
from dsparity.schemas import scenario
from dsparity.schemas.base import Data
from dsparity.schemas.errors import UsageError
from dsparity.schemas.settings import Settings
from dsparity.storage.files import write_whole

Suite = Annotated[
    scenario.Suite | None,
    typer.Option("--suite", help="Default: quick, or full when -k is given. `compare` picks from the diff."),
]
Globs = Annotated[list[str] | None, typer.Option("-k", metavar="GLOB", help="Only ids that match. Repeatable.")]
Junit = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Also write it as JUnit XML.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Also write the result as JSON.")]
Repo = Annotated[
    str | None,
    typer.Option(
        "--repo",
        metavar="URL|PATH",
        help="Where git refs are looked up: a fork, a clone, or 'releases'.",
    ),
]
Device = Annotated[
    scenario.Device | None,
    typer.Option(
        "--device",
        envvar="DSPARITY_DEVICE",
        help="Default: cuda where there is a GPU; otherwise cpu, and emulated for what needs a GPU's code.",
    ),
]
Ranks = Annotated[
    int | None,
    typer.Option(
        "--ranks",
        min=1,
        max=4096,
        envvar="DSPARITY_RANKS",
        help="For scenarios that do not fix their own. Default: 2, or torchrun's.",
    ),
]
Seed = Annotated[
    int, typer.Option("--seed", min=0, max=2**32 - 1, envvar="DSPARITY_SEED", help="Seeds weights and batches.")
]
Timeout = Annotated[
    float | None,
    typer.Option(
        "--timeout",
        metavar="SECONDS",
        envvar="DSPARITY_TIMEOUT",
        help="For each job. Default: 120; 900 if compiled; 1800 if large.",
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        min=1,
        max=1024,
        envvar="DSPARITY_JOBS",
        help="Scenarios side by side; timed launches still run alone. Default: what cores, memory and GPUs allow.",
    ),
]
Arguments = Annotated[
    Path | None, typer.Option("--training-args", metavar="FILE", help="Your TrainingArguments, as JSON or YAML.")
]
All = Annotated[bool, typer.Option("--all", help="Reuse no result, even where the changed code cannot reach it.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="Holds results/ and html/.")]

DEFAULT_OUT = Path("dsparity-out")
_UNITS = {"h": 3600, "m": 60, "s": 1}


def settings(
    device: scenario.Device | None, ranks: int | None, seed: int, timeout: float | None, jobs: int | None = None
) -> Settings:
    if under_torchrun():
        world = int(os.environ["WORLD_SIZE"])
        if ranks not in (None, world):
            raise UsageError(f"--ranks is {ranks}, but torchrun started {world}: leave it out")
        ranks, jobs = world, 1  # every worker takes one rank of each job
    given = {"device": device, "ranks": ranks, "seed": seed, "timeout": timeout, "jobs": jobs}
    return Settings.of({name: value for name, value in given.items() if value is not None}, "--{}".format)


def seconds(option: str, duration: str) -> float:
    if not re.fullmatch(r"(\d+(\.\d+)?[hms])+", duration):
        raise UsageError(f"{option} is {duration!r}: write a time such as 90s, 20m or 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(r"([\d.]+)([hms])", duration))


def require_one_node(what: str, advice: str = "start it without torchrun") -> None:
    if under_torchrun():
        raise UsageError(f"{what} runs on one node: {advice}")


def write_json(file: Path | None, document: Data) -> None:
    if file:
        write_whole(file, document.model_dump_json(indent=2) + "\n")


def repository(repo: str | None) -> str | None:
    return repo or os.environ.get("DSPARITY_REPO") or None


def require_writable(file: Path | None) -> None:
    """Checked before the work, so that a long run is not lost to a bad path."""
    if file is None:
        return
    if file.is_dir():
        raise UsageError(f"cannot write {file}: it is a directory")
    nearest = next(path for path in (file.absolute(), *file.absolute().parents) if path.exists())
    if not os.access(nearest, os.W_OK) or not (nearest.is_dir() or nearest == file.absolute()):
        raise UsageError(f"cannot write {file}: {nearest} is not a writable directory")


def require_own_files(*outputs: Path | None, beside: Path | None = None) -> None:
    """Each can be written, and is neither another of them nor the input that they are written `beside`."""
    for file in outputs:
        require_writable(file)
    files = [file.resolve() for file in (beside, *outputs) if file]
    if twice := next((file for file in files if files.count(file) > 1 and not file.is_char_device()), None):
        raise UsageError(f"{twice} is named by two options: give each a file of its own")
