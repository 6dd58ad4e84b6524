"""Accelerate's launch config, as the DeepSpeed config that the installed Accelerate makes of it."""

import contextlib
import difflib
import hashlib
import importlib.metadata
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsparity.configs import keys, reading
from dsparity.schemas.errors import HarnessError, UsageError
from dsparity.storage.files import cache_dir, write_whole

_FILE = "deepspeed_config_file"
_READER = "dsparity.versions.launch_reader"
#: Accelerate's own features that a check does not run: the variable that turns each on, its off values, and its key.
_FEATURES = (
    ("ACCELERATE_DEEPSPEED_MOE_LAYER_CLS_NAMES", ("",), "deepspeed_config.deepspeed_moe_layer_cls_names"),
    ("ACCELERATE_MIXED_PRECISION", ("no", "bf16", "fp16"), "mixed_precision"),
    ("PARALLELISM_CONFIG_TP_SIZE", ("1",), "parallelism_config.parallelism_config_tp_size"),
    ("PARALLELISM_CONFIG_CP_SIZE", ("1",), "parallelism_config.parallelism_config_cp_size"),
)


@dataclass(frozen=True)
class Launch:
    #: The JSON file that it points to.
    file: Path | None
    #: What DeepSpeed would be given.
    config: dict[str, Any]
    gpus: int | None
    zero_init: bool
    #: How many ranks share a sequence.
    sequence_ranks: int
    #: Accelerate's own features that the check does not run.
    left_out: dict[str, Any]
    warnings: tuple[str, ...]
    #: What `accelerate launch` would give a script.
    environment: dict[str, str]


def recognises(document: dict[str, Any]) -> bool:
    return bool(document.keys() & {"compute_environment", "distributed_type", "deepspeed_config"})


def resolve(document: dict[str, Any], folders: Iterable[Path]) -> Launch:
    """`folders` are where a JSON file that it points to is looked for."""
    section = document.get("deepspeed_config") or {}
    if not isinstance(section, dict):
        raise UsageError(f"`deepspeed_config` must be a section: name a file with `{_FILE}` inside it")
    file = _pointed_to(section[_FILE], folders) if section.get(_FILE) not in (None, "none") else None
    answer = ask(document, reading.read(file) if file else None)
    if "refusal" in answer:
        raise UsageError(f"Accelerate refuses it: {answer['refusal']}")
    for key in answer["ignored"]:
        if close := difflib.get_close_matches(key.partition(".")[2], answer["known"], n=1, cutoff=0.85):
            raise UsageError(f"Accelerate would ignore `{key}`: did you mean `{close[0]}`?")
    found, gpus = answer["environment"], None
    with contextlib.suppress(UsageError):  # it is only a hint
        gpus = keys.COUNT.of("num_processes", document.get("num_processes"))
    left_out = {key: found[name] for name, off, key in _FEATURES if found.get(name, off[0]) not in off}
    dynamo = document.get("dynamo_config") or {}
    if str(backend := dynamo.get("dynamo_backend", document.get("dynamo_backend")) or "no").lower() != "no":
        left_out["dynamo_config.dynamo_backend"] = backend
    sequence_ranks = reading.scalar(found.get("PARALLELISM_CONFIG_SP_SIZE", "1"))
    return Launch(
        file=file and file.absolute(),
        config=answer["config"],
        gpus=gpus,
        zero_init=answer["zero_init"],
        sequence_ranks=keys.COUNT.of("parallelism_config_sp_size", sequence_ranks),
        left_out=left_out,
        warnings=tuple(f"Accelerate ignores `{key}`" for key in answer["ignored"]),
        environment=found | ({"ACCELERATE_DEEPSPEED_CONFIG_FILE": str(file.absolute())} if file else {}),
    )


def ask(document: dict[str, Any], config: dict[str, Any] | None) -> dict[str, Any]:
    """In another process, since Accelerate imports torch. The answer is kept, so that `list` stays quick."""
    try:
        version = importlib.metadata.version("accelerate")
    except importlib.metadata.PackageNotFoundError as error:
        raise UsageError("Accelerate is needed to read its launch file: pip install 'dsparity[hf]'") from error
    question = json.dumps([document, config])
    kept = cache_dir("configs") / f"{hashlib.sha256(f'{version} {question}'.encode()).hexdigest()[:24]}.launch"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())
    done = subprocess.run([sys.executable, "-Pm", _READER], input=question, capture_output=True, text=True)
    if done.returncode:
        raise HarnessError(f"Accelerate could not be asked: {done.stderr.strip().rpartition(chr(10))[2]}")
    write_whole(kept, done.stdout)
    return json.loads(done.stdout)


def _pointed_to(name: Any, folders: Iterable[Path]) -> Path:
    name = keys.TEXT.of(f"deepspeed_config.{_FILE}", name)
    places = list(dict.fromkeys(folder / name for folder in folders))
    for place in places:
        if os.path.exists(place):  # noqa: PTH110  Path.exists raises on a name that is too long
            return place
    raise UsageError(f"`deepspeed_config.{_FILE}` names no file: looked for {' and '.join(map(str, places))}")
