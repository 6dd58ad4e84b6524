"""An audit of a user's file: its config as `check` would read it, on a release that the records cover."""

import importlib.metadata
import shlex
from pathlib import Path
from typing import Any

from dsparity.configs import given, keys
from dsparity.configs.given import Given
from dsparity.configs.reading import shown
from dsparity.defects import audit
from dsparity.defects.audit import Audit
from dsparity.defects.releases import COVERED, release_of
from dsparity.schemas.errors import UsageError

_ACCUMULATION = "gradient_accumulation_steps"
#: Of the keys that may be "auto", those that triggers name.
_DECIDING = (_ACCUMULATION, "gradient_clipping", "bf16.enabled", "fp16.enabled", f"{keys.ZERO}.stage")


def of_file(file: Path, version: str | None, arguments: Path | None) -> Audit:
    """`version` defaults to the installed one. `arguments` is a file of the user's `TrainingArguments`."""
    own = given.load(file, {}, arguments=arguments)
    command = ["dsparity", "check", str(file), *(["--deepspeed", version] if version else [])]
    release = _covered(version or _installed(), [*command, *(["--training-args", str(arguments)] if arguments else [])])
    config, assumed = _completed(own)
    unknown = [key for key in own.values if key not in keys.KNOWN]
    if any(key.partition(".")[0] == "deepspeed" for key in unknown):
        raise UsageError(f"{file} is not DeepSpeed's config, but has one under `deepspeed`: give that one")
    if len(unknown) == len(own.values):
        raise UsageError(f"{file} has no key of DeepSpeed's config")
    if config.get("fp16.enabled") and config.get("bf16.enabled"):
        raise UsageError(f"{file} enables both fp16 and bf16, which DeepSpeed refuses")
    misspelt = [f"dsparity does not know `{key}`{keys.suggestion(key)}" for key in unknown]
    found = audit.audit(config, release)
    return found.replace(warnings=(*own.warnings, *misspelt, *assumed, *found.warnings))


def _installed() -> str:
    try:
        return importlib.metadata.version("deepspeed")
    except importlib.metadata.PackageNotFoundError as error:
        raise UsageError("DeepSpeed is not installed here: name your release with --deepspeed") from error


def _covered(version: str, check: list[str]) -> str:
    release = str(release_of(version))
    if release in COVERED:
        return release
    why = "newer than" if release_of(version) > release_of(COVERED[-1]) else "not one of"
    raise UsageError(
        f"DeepSpeed {version} is {why} the releases whose defects are listed, {COVERED[0]} to {COVERED[-1]}: "
        f"run `{shlex.join(check)}`"
    )


def _completed(own: Given) -> tuple[dict[str, Any], list[str]]:
    """With what the file leaves to the launch, and what had to be assumed for that."""
    config, assumed = dict(own.values), []
    if autos := [f"`{key}` {shown(config[key])}" for key in own.autos if key in _DECIDING and not own.arguments.file]:
        assumed.append(f'"auto" is taken as {", ".join(autos)}: give --training-args if yours differ')
    if own.launch and own.launch.sequence_ranks > 1:
        config["sequence_parallel_size"] = own.launch.sequence_ranks
    total, rows = config.get("train_batch_size"), config.get("train_micro_batch_size_per_gpu")
    if total and rows and _ACCUMULATION not in config:
        gpus = (own.launch and own.launch.gpus) or 2
        config[_ACCUMULATION] = max(total // (rows * gpus), 1)
        assumed.append(f"`{_ACCUMULATION}` is taken as {config[_ACCUMULATION]}, as on {gpus} GPUs: set it if not")
    return config, assumed
