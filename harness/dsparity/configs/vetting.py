"""Asks the DeepSpeed under test what it makes of a config: which keys it would ignore, and which it refuses."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import JsonValue

from dsparity.configs import keys
from dsparity.configs.given import Given
from dsparity.processes.job import Failure, Process
from dsparity.runner.launcher import Target
from dsparity.schemas.check import Reception
from dsparity.schemas.errors import UsageError
from dsparity.versions.tree import Tree

_SECONDS = 120.0
_BATCH_KEYS = ("train_batch_size", "gradient_accumulation_steps", "train_micro_batch_size_per_gpu")


def vet(given: Given, target: Target) -> Reception | None:
    """Raises `UsageError` for a key that is refused or likely misspelt. None if this DeepSpeed is too broken to ask."""
    if isinstance(target.parent, Failure):
        return None
    # DeepSpeed reads it as one process would, so the batch sizes and elasticity, which count GPUs, cannot stay.
    config = {key: value for key, value in _filled(given.config, given, "").items() if key not in _BATCH_KEYS}
    config["train_micro_batch_size_per_gpu"] = 1
    if isinstance(config.get("elasticity"), dict):
        config["elasticity"] = {"enabled": False}
    payload: JsonValue = {
        "tree": target.tree.model_dump(mode="json"),
        "device": target.launcher.place().device,
        "config": config,
        "doubtful": [key for key in given.values if key not in keys.KINDS and key not in keys.DROPPED],
    }
    process = Process(name="the config", entry="dsparity.versions.config_reader:main", payload=payload)
    outcome = target.parent.run([process], _SECONDS)
    if outcome.failure:
        return None
    reception = Reception.model_validate(outcome.values[0])
    subject = f"{given.name}: DeepSpeed {target.tree.revision.version}"
    if reception.refusal:
        key = _find(config, reception.refused)
        if key and reception.refusal == Reception.UNKNOWN:
            raise UsageError(f"{subject} has no `{key}`{keys.suggestion(key) or ', and refuses a config with it'}")
        raise UsageError(f"{subject} refuses {f'`{key}`' if key else 'it'}: {reception.refusal}")
    ignored = tuple(key for key in reception.unread if not _is_read_later(key, target.tree))
    for key in ignored:
        if key not in keys.KNOWN and (hint := keys.suggestion(key, reception.sought)):
            raise UsageError(f"{subject} would ignore `{key}`{hint}")
    # Taking away a key that is read only later changes nothing at this point, whatever its value.
    later = tuple(f"{key}." for key in reception.unread)
    idle = tuple(key for key in reception.idle if not f"{key}.".startswith(later))
    return reception.replace(unread=ignored, idle=idle)


def as_received(given: Given, reception: Reception | None, version: str) -> Given:
    """Less the keys that make no difference to that DeepSpeed."""
    if reception is None:
        return given
    ignored = {key: f"DeepSpeed {version} ignores `{key}`" for key in reception.unread}
    return given.without(dict.fromkeys(reception.idle) | ignored)


def _filled(section: dict[str, Any], given: Given, prefix: str) -> dict[str, Any]:
    filled = {}
    for name, value in section.items():
        if isinstance(value, dict):
            filled[name] = _filled(value, given, f"{prefix}{name}.")
        elif value != keys.AUTO:
            filled[name] = value
        elif prefix + name in given.values:
            filled[name] = given.values[prefix + name]
    return filled


def _find(config: dict[str, Any], ending: str) -> str | None:
    """DeepSpeed names a key only from the section that it is reading."""
    found = [key for key in _dotted(config, "") if ending and f".{key}".endswith(f".{ending}")]
    return min(found, key=lambda key: key in keys.KNOWN, default=None)


def _dotted(section: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, value in section.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{name}.")


def _is_read_later(key: str, tree: Tree) -> bool:
    """`deepspeed.initialize` and the engine take a few keys straight from the dictionary."""
    use = re.compile(rf"""\b(config|_param_dict)(\.get\(|\[)["']{re.escape(key)}["']""")
    files = [tree.package / "__init__.py", tree.package / "runtime" / "engine.py"]
    return any(use.search(file.read_text(errors="replace")) for file in files if file.is_file())
