"""A file's bytes to plain data: JSON, Hjson, YAML or TOML, in the encodings that editors save."""

import contextlib
import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import hjson
import yaml

from dsparity.schemas.errors import UsageError

MOST_BYTES = 1_000_000
MOST_DEPTH = 50
#: Dotted keys cost the parser of TOML hundreds of times their length.
MOST_TOML_CHARACTERS = 250_000

_TOO_DEEP = f"is nested deeper than {MOST_DEPTH} levels"
_LONG_DOTTED_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MOST_DEPTH}}}""")
_ACCELERATE_LINE = re.compile(r"^(compute_environment|distributed_type|deepspeed_config):", re.MULTILINE)


class _Pairs(tuple[tuple[Any, Any], ...]):
    """A mapping as it was written, with any duplicates."""


class _Loader(yaml.SafeLoader):
    def construct_pairs_as_written(self, node: yaml.MappingNode) -> _Pairs:
        own = sum(key.tag != "tag:yaml.org,2002:merge" for key, _ in node.value)
        self.flatten_mapping(node)  # puts the merged pairs first, and the mapping's own may replace those
        pairs = self.construct_pairs(node, deep=True)
        merged, written = dict(pairs[: len(pairs) - own]), pairs[len(pairs) - own :]
        replaced = {key for key, _ in written}
        return _Pairs([*(pair for pair in merged.items() if pair[0] not in replaced), *written])


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_pairs_as_written)
# YAML 1.1 takes 1e-3 for text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d[\d.]*[eE][-+]?\d+$"), "-+0123456789")


@contextlib.contextmanager
def naming(name: object) -> Iterator[None]:
    """Says which file, or which part of one, a complaint is about."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from error


def read(path: Path) -> dict[str, Any]:
    text = read_text(path)
    with naming(path):
        return parse(text, as_yaml=path.suffix.lower() in (".yaml", ".yml") or bool(_ACCELERATE_LINE.search(text)))


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    with naming(path):
        if len(text) > MOST_TOML_CHARACTERS:
            raise UsageError("the file is larger than 250 kB")
        if key := _LONG_DOTTED_KEY.search(text):  # the parser's memory grows with the square of a key's parts
            raise UsageError(f"line {text.count(chr(10), 0, key.start()) + 1}: a key {_TOO_DEEP}")
        try:
            return as_json(tomllib.loads(text))
        except RecursionError as error:
            raise UsageError(f"the file {_TOO_DEEP}") from error
        except ValueError as error:
            raise UsageError(f"the file is not TOML: {error}") from error


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MOST_BYTES + 1))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (UsageError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from error


def decode(data: bytes) -> str:
    if len(data) > MOST_BYTES:
        raise UsageError("the file is larger than 1 MB, which no config is")
    # Keys are ASCII, so in any other encoding only a comment or a path can be spoilt.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise UsageError("the file is not text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse(text: str, *, as_yaml: bool = False) -> dict[str, Any]:
    found = as_json(_parse_yaml(text) if as_yaml else _parse_hjson(text))
    if found in (None, {}):
        raise UsageError("the file has no settings")
    if not isinstance(found, dict):
        raise UsageError(f"the file holds {shown(found)}, not keys with their values")
    return found


def as_json(value: Any, key: str = "", depth: int = 1) -> Any:
    """A copy that is sure to be JSON: finite numbers, text for keys, each key once."""
    where = f"`{key}`" if key else "the top level"
    if isinstance(value, Mapping | list | tuple) and depth > MOST_DEPTH:
        raise UsageError(f"the config {_TOO_DEEP}")
    if isinstance(value, Mapping | _Pairs):
        found: dict[str, Any] = {}
        for name, item in value.items() if isinstance(value, Mapping) else value:
            if not isinstance(name, str):
                raise UsageError(f"{where} has a key that is not text")
            dotted = f"{key}.{name}" if key else name
            if name in found:
                raise UsageError(f"`{dotted}` is given twice")
            found[name] = as_json(item, dotted, depth + 1)
        return found
    if isinstance(value, list | tuple):
        return [as_json(item, key, depth + 1) for item in value]
    if isinstance(value, int | float) and not (abs(value) < 1e300 and math.isfinite(value)):
        raise UsageError(f"{where} is not a finite number")
    if value is None or isinstance(value, int | float | str):
        return value
    raise UsageError(f"{where} holds a {type(value).__name__}, which a config cannot")


def scalar(text: str) -> Any:
    """A value typed without its surroundings: JSON if it is that, and otherwise text."""
    try:
        return as_json(json.loads(text))
    except (ValueError, RecursionError):
        return text


def shown(value: Any) -> str:
    """A value as a config would have it, cut short."""
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _parse_hjson(text: str) -> Any:
    """As DeepSpeed does."""
    try:
        return hjson.loads(text, object_pairs_hook=_Pairs)
    except hjson.HjsonDecodeError as error:
        raise UsageError(f"line {error.lineno}, column {error.colno}: {error.msg}") from error
    except RecursionError as error:
        raise UsageError(f"the config {_TOO_DEEP}") from error
    except IndexError as error:
        raise UsageError(f"line {text.count(chr(10)) + 1}: the file ends inside a comment or a string") from error
    except (OverflowError, ValueError) as error:
        raise UsageError(f"{_line_of_huge_number(text)}a number or an escape is out of range") from error


def _line_of_huge_number(text: str) -> str:
    huge = re.search(r"\d[eE]\+?\d{3}|\d{309}", text)
    return f"line {text.count(chr(10), 0, huge.start()) + 1}: " if huge else ""


def _parse_yaml(text: str) -> Any:
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        if node and _size(node, {}) > MOST_BYTES:
            raise UsageError("its aliases expand the file to more than 1 MB")
        return node and loader.construct_document(node)
    except RecursionError as error:
        raise UsageError(f"the config {_TOO_DEEP}, or an alias holds itself") from error
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise UsageError(place + ", ".join(filter(None, [error.context, error.problem]))) from error
    # PyYAML lets through whatever its conversion of a value raises, as for the date 2024-13-01.
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise UsageError(f"a value cannot be read as YAML: {' '.join(str(error).split())[:200]}") from error


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """With its aliases expanded. An alias is the node that it names, so each is measured once."""
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 1
    if node not in known:
        parts = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[node] = 1 + sum(_size(part, known) for part in parts)
    return known[node]
