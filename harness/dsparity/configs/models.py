"""From what `--model` says to a model that any process can build."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from dsparity.configs import reading
from dsparity.processes.job import Process
from dsparity.runner.launcher import Launcher
from dsparity.schemas.base import Data
from dsparity.schemas.check import Adjustment
from dsparity.schemas.errors import UsageError
from dsparity.schemas.user_models import Architecture, Function, UserModel, as_finite

_SECONDS = 600.0
_FUNCTION = re.compile(r"(?P<file>.+\.py)(:(?P<function>.*))?", re.DOTALL)
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class Choice(Data):
    """`--model` and the flags that go with it."""

    model: str
    full_size: bool = False
    trust_remote_code: bool = False


def choose(model: str | None, full_size: bool, trust_remote_code: bool) -> Choice | None:
    if (full_size or trust_remote_code) and (model is None or _FUNCTION.fullmatch(model)):
        raise UsageError("--full-size and --trust-remote-code need a Hugging Face name or folder as --model")
    return None if model is None else Choice(model=model, full_size=full_size, trust_remote_code=trust_remote_code)


def locate(choice: Choice, folder: Path = Path()) -> Architecture | Function:
    """Finds it without running any of its code. A name's config is fetched here, since ranks have no network."""
    if match := _FUNCTION.fullmatch(choice.model):
        file = folder / os.path.expanduser(match["file"])  # noqa: PTH111  Path's raises for an unknown user
        if not file.is_file():
            raise UsageError(f"--model: there is no file {file}")
        if not (match["function"] or "").isidentifier():
            raise UsageError(f"--model: name the function that returns the model and its batches: {file}:FUNCTION")
        return Function(name=choice.model, file=str(file.resolve()), function=match["function"])
    place = folder / os.path.expanduser(choice.model)  # noqa: PTH111
    if not choice.model or not (place.exists() or _HUB_NAME.fullmatch(choice.model)):
        raise UsageError(f"--model: {choice.model!r} is no folder, Hugging Face name or FILE.py:FUNCTION")
    file = place / "config.json" if place.is_dir() else place if place.exists() else _download(choice)
    try:
        text = reading.read_text(file)
        with reading.naming(f"--model: {file}"):
            config = reading.as_json(json.loads(text, parse_constant=as_finite))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--model: {file} is not JSON: {error}") from error
    if not isinstance(config, dict):
        raise UsageError(f"--model: {file} is not a model's config")
    code = str(file.parent.absolute()) if choice.trust_remote_code and "auto_map" in config else None
    return Architecture(name=choice.model, config=config, code=code)


def inspect(choice: Choice, source: Architecture | Function, launcher: Launcher, *, swaps: bool) -> UserModel:
    """Builds it and takes one step in plain PyTorch, so that what is wrong with it is never laid to DeepSpeed."""
    model = UserModel(source=source, batch=2, parameters=0).model_dump(mode="json")
    payload: JsonValue = {"model": model, "shrink": not choice.full_size, "swaps": swaps}
    process = Process(name="the model", entry="dsparity.training.models.inspection:main", payload=payload)
    outcome = launcher.parent.run([process], max(launcher.settings.timeout or 0, _SECONDS))
    if failure := outcome.failure:
        lines = re.findall(rf'File "{re.escape(getattr(source, "file", "?"))}", (line \d+)', failure.detail)
        message = failure.message.removeprefix(f"{UsageError.__name__}: ")
        shrunk = isinstance(source, Architecture) and not choice.full_size and message == failure.message
        hint = " (it was shrunk: try --full-size, or a function that builds a small one)" if shrunk else ""
        raise UsageError(f"--model {choice.model}: {f'{lines[-1]}: ' if lines else ''}{message}{hint}")
    return UserModel.model_validate(outcome.values[0])


def adjustments(source: Architecture | Function, model: UserModel) -> list[Adjustment]:
    """How the model that runs differs from the one that was named."""
    if isinstance(source, Architecture) and isinstance(model.source, Architecture):
        given, used = dict(_flat(source.config)), dict(_flat(model.source.config))
        found = [
            Adjustment(key=f"model.{key}", given=value, used=used[key], why=_why(used[key]))
            for key, value in given.items()
            if key in used and value != used[key] and not key.endswith(("use_cache", "task_specific_params"))
        ]
        why = f"only its config is read, and it is given the task `{model.source.task}`"
        found.append(Adjustment(key="model weights", used="seeded", why=why))
        if model.source.task == "vision-language" and not model.source.image_layout:
            why = "no made-up image suited it, so its vision tower does not run"
            found.append(Adjustment(key="model inputs", used="text alone", why=why))
    else:
        why = "so that every precision starts from the same numbers; dropout is off"
        found = [Adjustment(key="model weights", used="rounded to 16 bits", why=why)]
    if model.expert_ranks:
        why = "nothing may be random, at most two ranks divide them, and each is scaled so that it can be told apart"
        found.append(Adjustment(key="model experts", used="routed without noise or sampling", why=why))
    why = "its gradient is 0 in exact arithmetic, so a run has only rounding there"
    return found + [Adjustment(key=name, used="frozen", why=why) for name in model.inert]


def _flat(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        nested = key.endswith("_config") and isinstance(value, dict)
        yield from _flat(value, f"{prefix}{key}.") if nested else [(prefix + key, value)]


def _why(value: object) -> str:
    return "nothing may be random" if isinstance(value, float) and value == 0 else "the model is shrunk"


def _download(choice: Choice) -> Path:
    """Its config.json, and if they are trusted its Python files. No weights."""
    import huggingface_hub  # slow to import

    try:
        file = Path(huggingface_hub.hf_hub_download(choice.model, "config.json"))
        if choice.trust_remote_code and "auto_map" in reading.read_text(file):
            huggingface_hub.snapshot_download(choice.model, revision=file.parent.name, allow_patterns="*.py")
    except Exception as error:  # the hub's, its HTTP client's, or the disk's
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise UsageError(
            f"--model: {choice.model} is no folder, and Hugging Face gave no config for it: {cause}"
        ) from error
    return file
