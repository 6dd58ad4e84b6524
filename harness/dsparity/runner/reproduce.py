"""The commands that repeat a record."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from dsparity.schemas.provenance import Provenance, Revision

#: An installed DeepSpeed is a release, or was built from git and has the commit's hash after its version.
_INSTALLED = re.compile(r"(?P<release>\d+\.\d+\.\d+)(\+(?P<commit>[0-9a-f]{7,40}))?")


@dataclass(frozen=True)
class Request:
    """The part of a command that says what to run."""

    words: Sequence[str]
    #: The absolute paths that it reads.
    paths: Sequence[str] = ()
    #: As NAME=VALUE.
    variables: Sequence[str] = ()
    against: Revision | None = None
    #: What follows `--`.
    ending: Sequence[str] = ()
    #: False where it ran on two devices, which no `--device` asks for.
    names_device: bool = True


def commands(what: str | Request, provenance: Provenance, timeout: float | None) -> dict[str, str]:
    """By where they run. `what` may be a scenario's id.

    There is no `docker` where the image has no way to get the same DeepSpeed.
    """
    request = of_scenario(what) if isinstance(what, str) else what
    revision = provenance.deepspeed
    variables = ["env", *request.variables] if request.variables else []
    found = {"native": shlex.join([*variables, *_run(request, provenance, revision, timeout)])}
    if revision.spec is None and not os.environ.get("DSPARITY_IN_IMAGE"):
        # The image's own DeepSpeed need not be the one that is installed here.
        installed = _INSTALLED.fullmatch(revision.version)
        if installed is None:
            return found
        revision = revision.replace(spec=installed["commit"] or installed["release"])
    words = [*_container(request, provenance), *_run(request, provenance, revision, timeout)]
    return found | {"docker": f'docker run --rm -v "$PWD":/data {shlex.join(words)}'}


def of_scenario(scenario_id: str) -> Request:
    words, project = ["run", "-k", scenario_id], os.environ.get("DSPARITY_PROJECT")
    if not (project and scenario_id.startswith("project/")):
        return Request(words)
    return Request(words, paths=[str(Path(project).parent)], variables=[f"DSPARITY_PROJECT={project}"])


def _run(request: Request, provenance: Provenance, revision: Revision, timeout: float | None) -> list[str]:
    placement, against = provenance.placement, request.against
    words = ["dsparity", *request.words]
    if revision.spec:
        words += ["--deepspeed", revision.spec]
    if against and against.spec:
        words += ["--against", against.spec]
    if repo := revision.repo or (against and against.repo):
        words += ["--repo", repo]
    words += ["--device", placement.device] if request.names_device else []
    if placement.nodes == 1:
        words += ["--ranks", str(placement.ranks)]
    else:
        shape = ["--nnodes", str(placement.nodes), "--nproc-per-node", str(placement.ranks // placement.nodes)]
        words = ["torchrun", *shape, "--rdzv-backend", "c10d", "--rdzv-endpoint", "HOST:PORT", "-m", *words]
    words += ["--seed", str(provenance.seed)]
    if timeout:
        words += ["--timeout", f"{timeout:g}"]
    return [*words, "--", *request.ending] if request.ending else words


def _container(request: Request, provenance: Provenance) -> list[str]:
    """The options of `docker run`, and the image."""
    words = ["--shm-size", "2g", "--ulimit", "memlock=-1"]
    if provenance.placement.device == "cuda":
        words += ["--gpus", "all"]
    if provenance.placement.nodes > 1:
        words += ["--network", "host"]
    for variable in request.variables:
        words += ["--env", variable]
    sources = [one.repo or one.spec or "" for one in (provenance.deepspeed, request.against) if one]
    for folder in dict.fromkeys(filter(None, map(_local_path, [*sources, *request.paths]))):
        # Docker reads this value as a line of CSV.
        words += ["--mount", ",".join(map(_csv, ["type=bind", f"source={folder}", f"target={folder}", "readonly"]))]
    return [*words, os.environ.get("DSPARITY_IMAGE") or "dsparity"]


def _local_path(source: str) -> str | None:
    """The path on this machine that it names, unless the command mounts it anyway."""
    folder = unquote(urlsplit(source).path) if source.startswith("file://") else source
    if os.environ.get("DSPARITY_IN_IMAGE") and f"{folder}/".startswith("/data/"):
        return None
    return folder if folder.startswith("/") else None


def _csv(field: str) -> str:
    return '"' + field.replace('"', '""') + '"' if re.search(r'[,"\n]', field) else field
