"""The public Python API, which the package's top level offers. docs/check.md describes it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dsparity.analysis.checking import Check
from dsparity.configs import models
from dsparity.report import progress
from dsparity.report.check import summary
from dsparity.schemas.settings import Settings
from dsparity.versions import specs


@dataclass(frozen=True)
class Result:
    """True only if the whole config was judged and all holds, so that `assert dsparity.check(...)` is sound."""

    #: What the command would exit with: 0 if all holds, 1 for a finding, 2 if there is no verdict.
    exit_code: int
    #: The verdict in a sentence.
    summary: str
    #: What `dsparity check --json` writes.
    document: dict[str, Any] = field(repr=False)

    def __bool__(self) -> bool:
        return self.exit_code == 0


def check(
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    model: str | os.PathLike[str] | None = None,
    deepspeed: str | os.PathLike[str] | None = None,
    against: str | os.PathLike[str] | None = None,
    repo: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    loop: Literal["engine", "accelerate", "trainer"] | None = None,
    training_args: str | os.PathLike[str] | None = None,
    full_size: bool = False,
    trust_remote_code: bool = False,
    device: Literal["cpu", "emulated", "cuda"] | None = None,
    ranks: int = 2,
    seed: int = 0,
    timeout: float | None = None,
) -> Result:
    """Does what `dsparity check` does, in other processes. Raises `UsageError` for bad input."""
    settings = Settings.of({"device": device, "ranks": ranks, "seed": seed, "timeout": timeout}, "`{}`".format)
    choice = models.choose(None if model is None else os.fspath(model), full_size, trust_remote_code)
    source = dict(config) if isinstance(config, Mapping) else Path(config)
    wanted = Check(source, dict(overrides or {}), choice, loop, None if training_args is None else Path(training_args))
    head = specs.resolve(None, None) if deepspeed is None else specs.resolve(os.fspath(deepspeed), repo)
    base = None if against is None else specs.resolve(os.fspath(against), repo)
    with progress.Bar(1 if base is None else 2) as bar:
        outcome = wanted.run(settings, head, base, bar)
    return Result(outcome.exit_code, summary(outcome), outcome.model_dump(mode="json"))
