"""The commands that repeat a record."""

import shlex

from dsparity.records.provenance import Provenance


def commands(scenario_id: str, provenance: Provenance, timeout: float | None) -> dict[str, str]:
    revision, placement = provenance.deepspeed, provenance.placement
    words = ["dsparity", "run", "-k", scenario_id]
    if revision.spec:
        words += ["--deepspeed", revision.spec]
    if revision.repo:
        words += ["--repo", revision.repo]
    words += ["--device", placement.device, "--ranks", str(placement.ranks), "--seed", str(provenance.seed)]
    if timeout:
        words += ["--timeout", f"{timeout:g}"]
    return {"native": shlex.join(words)}
