"""The commands that repeat a record."""

import os
import re
import shlex
from urllib.parse import unquote, urlsplit

from dsparity.records.provenance import Provenance, Revision

#: An installed DeepSpeed is a release, or was built from git and has the commit's hash after its version.
_INSTALLED = re.compile(r"(?P<release>\d+\.\d+\.\d+)(\+(?P<commit>[0-9a-f]{7,40}))?")


def commands(scenario_id: str, provenance: Provenance, timeout: float | None) -> dict[str, str]:
    """By where they run. There is no `docker` where the image has no way to get the same DeepSpeed."""
    revision = provenance.deepspeed
    found = {"native": shlex.join(_run(scenario_id, provenance, revision, timeout))}
    if revision.spec is None and not os.environ.get("DSPARITY_IN_IMAGE"):
        # The image's own DeepSpeed need not be the one that is installed here.
        installed = _INSTALLED.fullmatch(revision.version)
        if installed is None:
            return found
        revision = revision.but(spec=installed["commit"] or installed["release"])
    words = [*_container(provenance), *_run(scenario_id, provenance, revision, timeout)]
    return found | {"docker": f'docker run --rm -v "$PWD":/data {shlex.join(words)}'}


def _run(scenario_id: str, provenance: Provenance, revision: Revision, timeout: float | None) -> list[str]:
    placement = provenance.placement
    words = ["dsparity", "run", "-k", scenario_id]
    if revision.spec:
        words += ["--deepspeed", revision.spec]
    if revision.repo:
        words += ["--repo", revision.repo]
    words += ["--device", placement.device]
    if placement.nodes == 1:
        words += ["--ranks", str(placement.ranks)]
    else:
        shape = ["--nnodes", str(placement.nodes), "--nproc-per-node", str(placement.ranks // placement.nodes)]
        words = ["torchrun", *shape, "--rdzv-backend", "c10d", "--rdzv-endpoint", "HOST:PORT", "-m", *words]
    words += ["--seed", str(provenance.seed)]
    if timeout:
        words += ["--timeout", f"{timeout:g}"]
    return words


def _container(provenance: Provenance) -> list[str]:
    """The options of `docker run`, and the image."""
    words = ["--shm-size", "2g", "--ulimit", "memlock=-1"]
    if provenance.placement.device == "cuda":
        words += ["--gpus", "all"]
    if provenance.placement.nodes > 1:
        words += ["--network", "host"]
    if folder := _local_folder(provenance.deepspeed):
        # Docker reads this value as a line of CSV.
        words += ["--mount", ",".join(map(_csv, ["type=bind", f"source={folder}", f"target={folder}", "readonly"]))]
    return [*words, os.environ.get("DSPARITY_IMAGE") or "dsparity"]


def _local_folder(revision: Revision) -> str | None:
    """The directory or repository on this machine that the sources came from, unless the command mounts it anyway."""
    source = revision.repo or revision.spec or ""
    folder = unquote(urlsplit(source).path) if source.startswith("file://") else source
    if os.environ.get("DSPARITY_IN_IMAGE") and f"{folder}/".startswith("/data/"):
        return None
    return folder if folder.startswith("/") else None


def _csv(field: str) -> str:
    return '"' + field.replace('"', '""') + '"' if re.search(r'[,"\n]', field) else field
