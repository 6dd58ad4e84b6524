"""A user's config as DeepSpeed would be given it: read, resolved from Accelerate's, and with "auto" filled in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dsparity.configs import accelerate, autos, keys, reading, trainer_arguments
from dsparity.configs.trainer_arguments import TrainerArguments
from dsparity.schemas.errors import UsageError


@dataclass(frozen=True)
class Given:
    #: How messages name it.
    name: str
    #: Nested, as it was written.
    config: dict[str, Any]
    #: By dotted key, with the types checked and "auto" filled in.
    values: dict[str, Any]
    #: The keys that were "auto".
    autos: tuple[str, ...]
    launch: accelerate.Launch | None
    arguments: TrainerArguments
    #: About keys that change nothing.
    warnings: tuple[str, ...]

    def without(self, ignored: Mapping[str, str | None]) -> "Given":
        """Less these keys or sections, each with its warning, if it deserves one."""
        values = {
            key: value
            for key, value in self.values.items()
            if not any(f"{key}.".startswith(f"{one}.") for one in ignored)
        }
        return replace(self, values=values, warnings=(*self.warnings, *filter(None, ignored.values())))


def load(
    source: Path | Mapping[str, Any], overrides: Mapping[str, Any], folder: Path = Path(), arguments: Path | None = None
) -> Given:
    """Paths are relative to `folder`. `overrides` are by dotted key, and None removes a key."""
    name = str(source) if isinstance(source, Path) else "the config"
    document = reading.read(folder / source) if isinstance(source, Path) else reading.as_json(source)
    trainers = trainer_arguments.read(folder / arguments) if arguments else TrainerArguments()
    with reading.naming(name):
        launch = None
        if accelerate.recognises(document):
            beside = [(folder / source).parent] if isinstance(source, Path) else []
            launch = accelerate.resolve(document, [folder, *beside])
        config = reading.as_json(launch.config) if launch else document
        if arguments:  # the Trainer accumulates as its arguments say
            config.setdefault("gradient_accumulation_steps", keys.AUTO)
        for dtype in ("bf16", "fp16"):  # as Accelerate does for the Trainer
            if trainers.filling.get(f"{dtype}.enabled"):
                config.setdefault(dtype, {"enabled": True})
        for key, value in _dotted(reading.as_json(overrides)):
            _set(config, key, value)
        flat = keys.flatten(reading.as_json(config))
        trainers.require_match(flat)
        filled = autos.resolve(flat, trainers.filling)
    values = {key: value for key, value in (flat | filled).items() if value is not None}
    return Given(name, config, values, tuple(filled), launch, trainers, launch.warnings if launch else ())


def _dotted(overrides: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in overrides.items():
        if isinstance(value, dict) and value:
            yield from _dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _set(config: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    if len(sections) >= reading.MOST_DEPTH:
        raise UsageError(f"a key to set is nested deeper than {reading.MOST_DEPTH} levels")
    for section in sections:
        if config.get(section) is None:
            config[section] = {}
        config = config[section]
        if not isinstance(config, dict):
            raise UsageError(f"cannot set `{key}`, since `{section}` is not a section")
    if value is not None:
        config[name] = value
    elif name in config:
        del config[name]
    else:
        raise UsageError(f"cannot remove `{key}`, which the config does not have")
