"""Checks the weights that a job writes out for use: adapters, 16-bit exports and state dicts."""

import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import torch.distributed as dist
from torch import Tensor

from dsparity.capture import checkpoints, parallelism, shards
from dsparity.capture.parallelism import Place
from dsparity.watcher import sketches
from dsparity.watcher.events import Finding, and_more
from dsparity.watcher.observing import Call, Observation
from dsparity.watcher.sketches import Part, Sketch
from dsparity.watcher.subject import Subject

#: Their functions of these names save a model as it is. What else a script saves may be an average, or an earlier best.
_LIBRARIES = ("accelerate", "deepspeed", "dsparity", "peft", "safetensors", "torch", "transformers")
_SAVERS = ("save_model", "save_16bit_model")
_OF_SLICES = "the values of saved weights that were gathered from tensor-parallel slices"
_EMPTY_ADVICE = (
    "under stage 3, save the state dict that `stage3_gather_16bit_weights_on_model_save` gathers. If a library did "
    "the saving, try its newest release"
)


@dataclass
class _Reading:
    places: dict[str, Place]
    parts: dict[str, Part | None]
    #: Rank 0's alone.
    gathered: dict[str, Sketch]


def consolidation(subject: Subject, _call: Call) -> Observation:
    """Every rank takes part, so the result is held to all their shards."""
    state = yield
    named = dict(subject.engine.module.named_parameters())
    own = {name: one for name, one in named.items() if name in subject.places and not parallelism.is_sliced(one)}
    gathered = {name: sketches.fingerprint(one) for name, one in (state or {}).items() if name in own}
    parts = {name: sketches.held_part(one) for name, one in own.items()}
    subject.judge("an export", subject.steps, _Reading(subject.places, parts, gathered), _judged)


def slice_gathering(subject: Subject, _call: Call) -> Observation:
    """How the slices fit together is AutoTP's own knowledge."""
    yield
    subject.doubt(_OF_SLICES)


def _judged(readings: Sequence[_Reading]) -> Iterator[Finding]:
    wrong = []
    for name, gathered in readings[0].gathered.items():
        place = readings[0].places[name]
        whole = sketches.wholes((readings[one].parts.get(name) for one in place.replicas), place.size).get(0)
        wrong += [name] if whole is not None and not sketches.same(gathered, whole) else []
    if wrong:
        yield Finding(
            "gathered weight", "not-as-trained", f"is not the trained one{and_more(len(wrong))}", tensor=wrong[0]
        )


def judge_file(subject: Subject, content: Any, target: Any) -> None:
    """One rank writes it, with no other in step. So under stage 3 only that rank's span can be compared."""
    if checkpoints.is_own_file(content) or not (saved := dict(_tensors(content))):
        return
    file = os.fspath(target) if isinstance(target, str | os.PathLike) else getattr(target, "name", "a stream")
    known, is_strict = _by_saved_name(subject.engine.module), _is_saved_as_it_is(subject.engine)

    def fail(symptom: str, names: list[str], words: str, advice: str = "") -> None:
        if names:
            subject.habits.add("export")
            words = f"{words} in {file}{and_more(len(names))}"
            subject.fail("saved weight", symptom, words, tensor=names[0], step=subject.steps, advice=advice)

    endings = {
        name.split(".", depth)[-1] for name, own in known.items() if any(map(_is_divided, own)) for depth in range(4)
    }
    empty = [name for name, one in saved.items() if not one.numel() and name.removeprefix("module.") in endings]
    fail("empty", empty, "is empty", _EMPTY_ADVICE)
    if not is_strict:
        return
    pairs = {name: (one, known[name]) for name, one in saved.items() if name in known and name not in empty}
    sliced = {name for name, (_, own) in pairs.items() if parallelism.is_sliced(own[0]) and _has_peers(subject, own[0])}
    fail(
        "not-as-trained",
        [name for name in sliced if saved[name].numel() == shards.size(known[name][0])],
        "is one rank's slice",
    )
    if sliced:
        subject.doubt(_OF_SLICES)
    wrong = [
        name for name, (one, own) in pairs.items() if name not in sliced and not any(_is(one, live) for live in own)
    ]
    fail("not-as-trained", wrong, "is not the trained one")
    if PurePath(file).name.startswith("adapter_model") and _is_lora(subject.engine.module):
        written = {id(live) for name in saved for live in known.get(name, [])}
        trained = [(name, one.parameter) for name, one in subject.shards.items() if one.parameter.requires_grad]
        lost = [
            name
            for name, live in trained
            if id(live) not in written and not any(_is(one, live) for one in saved.values())
        ]
        fail("missing", lost, "is trained, but missing", "list its module in the adapter's `modules_to_save`")


def _is(saved: Tensor, live: Tensor) -> bool:
    if saved.numel() != shards.size(live):
        return False
    span, values = shards.span_of(live), shards.held(live)
    if values is None or saved.is_complex():
        return True
    own = sketches.fingerprint(saved.reshape(-1)[span.start : span.start + span.count], span.start)
    return sketches.same(
        own, sketches.fingerprint(values, span.start, saved.dtype if saved.is_floating_point() else None)
    )


def _is_divided(live: Tensor) -> bool:
    return shards.is_partitioned(live) and shards.size(live) > 0


def _has_peers(subject: Subject, live: Tensor) -> bool:
    return subject.places[subject.names[id(live)]].peers != (dist.get_rank(),)


def _is_lora(model: Any) -> bool:
    configs = model.peft_config.values() if type(model).__module__.startswith("peft.") else ()
    return [type(one).__name__ for one in configs] == ["LoraConfig"]


def _tensors(content: Any, depth: int = 3) -> Iterator[tuple[str, Tensor]]:
    for name, value in content.items() if isinstance(content, Mapping) and depth else ():
        if isinstance(value, Tensor) and isinstance(name, str):
            yield name, value
        else:
            yield from _tensors(value, depth - 1)


def _by_saved_name(model: Any) -> dict[str, list[Tensor]]:
    """PEFT leaves the adapter's name out of what it saves."""
    adapters = {name for one in model.modules() for name in vars(one).get("peft_config") or ()}
    found = defaultdict(list)
    for name, one in (*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)):
        parts = [part for part in name.split(".") if part not in adapters and part != "_orig_mod"]
        for alias in {name, ".".join(parts), ".".join(part for part in parts if part != "modules_to_save")}:
            found[alias].append(one)
    return dict(found)


def _is_saved_as_it_is(engine: Any) -> bool:
    """Whether a library was asked to save this very model, and no code of the script's has come between."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in (*_LIBRARIES, "contextlib"):
            return False
        if frame.f_code.co_name in _SAVERS:
            owner = frame.f_locals.get("self")
            models = (owner, frame.f_locals.get("model"), getattr(owner, "__dict__", {}).get("model"))
            return any(one is engine or one is engine.module for one in models)
    return False
