"""The entry of a process that has DeepSpeed read a config, and watches which keys it looks at."""

import contextlib
import copy
import enum
import functools
import json
import operator
from collections.abc import Iterator
from typing import Any, Self

from dsparity.schemas.check import Reception
from dsparity.versions import loading
from dsparity.versions.tree import Tree


class _Watched(dict[str, Any]):
    """A section that notes the keys asked of it."""

    def __init__(self, section: dict[str, Any]) -> None:
        super().__init__({key: _Watched(value) if isinstance(value, dict) else value for key, value in section.items()})
        self._written = dict(super().items())
        self._asked: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self._asked.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._asked.add(key)
        return super().get(key, default)

    def items(self) -> Any:
        self._asked.update(self._written)
        return super().items()

    def __iter__(self) -> Iterator[str]:
        """Overridden so that `**section` goes through `__getitem__`."""
        return super().__iter__()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def unread(self, prefix: str = "") -> Iterator[str]:
        # A section with no key asked for was handed on whole. One that is off is read no further than that.
        if self._asked and not ("enabled" in self._asked and self._written.get("enabled") is False):
            for key, value in self._written.items():
                if key not in self._asked:
                    yield prefix + key
                elif isinstance(value, _Watched):
                    yield from value.unread(f"{prefix}{key}.")

    def sought(self, prefix: str = "") -> Iterator[str]:
        yield from (f"{prefix}{key}" for key in self._asked)
        for key, value in self._written.items():
            if isinstance(value, _Watched):
                yield from value.sought(f"{prefix}{key}.")


def main(payload: dict[str, Any]) -> dict[str, Any]:
    loading.load(Tree.model_validate(payload["tree"]), payload["device"], lambda _: contextlib.nullcontext())
    from deepspeed import DeepSpeedConfig

    DeepSpeedConfig({"train_micro_batch_size_per_gpu": 1})  # if this raises, the fault is not in the user's config
    config = _Watched(payload["config"])
    try:
        clipping = DeepSpeedConfig(config).gradient_clipping
    except Exception as error:
        return _refusal(error).model_dump(mode="json")
    whole = _meaning(payload["config"])
    idle = tuple(key for key in payload["doubtful"] if whole and _meaning(payload["config"], key) == whole)
    found = Reception(unread=tuple(config.unread()), idle=idle, sought=tuple(config.sought()), clipping=clipping)
    return found.model_dump(mode="json")


def _meaning(config: dict[str, Any], without: str | None = None) -> str | None:
    """All that DeepSpeed makes of the config, less one dotted key. None where it raises."""
    from deepspeed import DeepSpeedConfig

    config = copy.deepcopy(config)
    with contextlib.suppress(Exception):
        if without:
            *path, leaf = without.split(".")
            del functools.reduce(operator.getitem, path, config)[leaf]
        parts = {name: part for name, part in vars(DeepSpeedConfig(config)).items() if name != "_param_dict"}
        return json.dumps(parts, sort_keys=True, default=_fields)
    return None


def _fields(part: Any) -> Any:
    return str(part) if isinstance(part, enum.Enum | type) else getattr(part, "__dict__", None) or str(part)


def _refusal(error: Exception) -> Reception:
    if not hasattr(error, "errors"):
        return Reception(refusal=" ".join(str(error).split())[:300] or type(error).__name__)
    problem = error.errors()[0]  # pydantic's, of its first or second version
    unknown = problem["type"] in ("extra_forbidden", "value_error.extra")
    return Reception(
        refusal=Reception.UNKNOWN if unknown else problem["msg"], refused=".".join(map(str, problem["loc"]))
    )
