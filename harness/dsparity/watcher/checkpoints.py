"""Checks that a checkpoint is given the engine's state, and that a load leaves the engine with the checkpoint's.

It compares what passes through the engine's own file calls with what is in memory, so it can judge the load of a
checkpoint that was saved unwatched.
"""

import contextlib
import inspect
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dsparity.capture import checkpoints, parallelism, shards
from dsparity.watcher import sketches, universal, weights
from dsparity.watcher.events import and_more
from dsparity.watcher.observing import Call, Observation
from dsparity.watcher.subject import Subject


class _Contents:
    """By role and key: the fingerprints of tensors, and plain numbers. Zeros at a tensor's end leave no trace."""

    def __init__(self, entries: Iterable[checkpoints.Entry] = ()) -> None:
        self.roles: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self.add(entries)

    def add(self, entries: Iterable[checkpoints.Entry], dtypes: Mapping[str, torch.dtype] | None = None) -> None:
        """`dtypes` are those that weights are loaded into, by name."""
        for role, key, value in entries:
            if isinstance(value, Tensor) and not value.is_complex():
                dtype = dtypes.get(key) if dtypes and role == "weight" else None
                self.roles[role][key].append(sketches.fingerprint(value, 0, dtype))
            elif isinstance(value, int | float):
                self.roles[role][key].append(value)

    def has(self, role: str, key: str | None, value: Any) -> bool:
        """Under any key, where that is None."""
        held = self.roles[role]
        pool = [one for own in held.values() for one in own] if key is None else held.get(key, [])
        if isinstance(value, int | float):
            return any(isinstance(one, int | float) and one == value for one in pool)
        return any(not isinstance(one, int | float) and sketches.same(one, value) for one in pool)

    def lacks(self, role: str, other: "_Contents") -> list[str]:
        return [key for key, own in other.roles[role].items() if not all(self.has(role, key, one) for one in own)]


def save(subject: Subject, _call: Call) -> Observation:
    if obstacle := checkpoints.obstacle(subject.engine):
        subject.doubt(obstacle)
        yield
        return
    live = _live(subject)
    with _noting(subject, "save") as files:
        yield
    is_sharded = shards.is_sharded(subject.engine)
    if is_sharded or files.roles["optimizer state"] or files.roles["master weight"]:
        _judge_optimizer(subject, "saved", live, files)
    _judge_counts(subject, "saved", live, files, set())
    _judge_weights(subject, "saved", live, files, set())
    is_plain = not (parallelism.is_pipeline(subject.engine) or subject.engine.has_moe_layers)
    if dist.get_rank() == 0 and is_plain and not is_sharded:
        own = dict(subject.engine.module.named_parameters())
        missing = [name for name in subject.shards if name in own and own[name].requires_grad]
        if missing := [name for name in missing if name not in files.roles["weight"] and own[name].numel()]:
            _fail(subject, "saved weight", missing, "is missing from the checkpoint", "missing")


def load(subject: Subject, call: Call) -> Generator[None, Any, bool]:
    """Returns whether there was a checkpoint."""
    engine = subject.engine
    obstacle = checkpoints.obstacle(engine)
    with contextlib.nullcontext(_Contents()) if obstacle else _noting(subject, "load") as files:
        path, _ = yield
    if path is not None:
        subject.steps = engine.global_steps
        _judge_load(subject, call, files, obstacle, Path(path).parent)
    return path is not None


def _judge_load(subject: Subject, call: Call, files: _Contents, obstacle: str | None, folder: Path) -> None:
    engine = subject.engine
    asked = inspect.signature(type(engine).load_checkpoint).bind(engine, *call.arguments, **call.options).arguments
    is_universal = engine.load_universal_checkpoint()
    is_reshaped = engine.loaded_checkpoint_dp_world_size not in (None, engine.seq_dp_world_size)
    if is_reshaped and shards.is_sharded(engine) and not is_universal:
        obstacle = obstacle or "a checkpoint of another number of ranks"
    if obstacle or asked.get("custom_load_fn"):
        subject.doubt(obstacle or "a checkpoint that the script's own function loads")
        return
    live, is_whole = _live(subject), not asked.get("load_module_only")
    has_optimizer = is_whole and asked.get("load_optimizer_states", True)
    subject.habits |= set() if has_optimizer else {"fresh-optimizer"}
    if is_universal and not has_optimizer:
        subject.doubt("a universal checkpoint that is loaded without the optimizer's state")
        return
    if is_universal:
        universal.judge(subject, folder)
    elif has_optimizer:
        _judge_optimizer(subject, "loaded", live, files)
    if is_whole:
        left_out = set() if has_optimizer else {checkpoints.LOSS_SCALE}
        left_out |= set() if asked.get("load_lr_scheduler_states", True) else {checkpoints.SCHEDULER}
        _judge_counts(subject, "loaded", live, files, left_out)
    # Working weights are made anew from masters that were loaded.
    has_masters = is_universal or (live.roles["master weight"] and not files.lacks("master weight", live))
    from_masters = set(subject.shards) if has_masters else set()
    divided = {name for name, one in subject.parameters.items() if is_universal and _is_divided(one)} - from_masters
    if divided:
        subject.doubt("what a universal checkpoint gives to frozen weights that are divided among the ranks")
    _judge_weights(subject, "loaded", live, files, from_masters | divided)
    if names := weights.unlike_masters(subject):
        _fail(subject, "loaded weight", names, "is not its master weight, which the next update starts from", "stale")
    if not (from_masters or files.roles["weight"].keys() & subject.shards.keys() or files.roles["layer"]):
        subject.doubt("a load that read none of the trained weights")


@contextlib.contextmanager
def _noting(subject: Subject, method: str) -> Iterator[_Contents]:
    files, writer = _Contents(), subject.engine.checkpoint_engine
    dtypes = {name: one.dtype for name, one in _tensors(subject)}

    def note(call: Call) -> Observation:
        if method == "save":
            files.add(checkpoints.in_file(subject.engine, call.given(1, "path"), call.given(0, "state_dict")))
        content = yield
        if method == "load":
            files.add(checkpoints.in_file(subject.engine, call.given(0, "path"), content), dtypes)

    own = {method: vars(writer)[method]} if method in vars(writer) else {}
    subject.guard.observe(writer, method, note)
    try:
        yield files
    finally:
        delattr(writer, method)
        vars(writer).update(own)


def _is_divided(parameter: Tensor) -> bool:
    return shards.is_partitioned(parameter) or parallelism.is_sliced(parameter) or shards.is_expert(parameter)


def _tensors(subject: Subject) -> list[tuple[str, Tensor]]:
    return [*subject.engine.module.named_parameters(), *subject.engine.module.named_buffers()]


def _live(subject: Subject) -> _Contents:
    engine = subject.engine
    subject.refresh()
    masters = {id(one.master): one.master for one in subject.shards.values()}
    live = _Contents(checkpoints.in_optimizer(engine, list(masters.values())))
    live.add(("count", key, one) for key, one in checkpoints.counts(engine).items())
    for name, one in _tensors(subject):
        # Stage 3 saves what it trains as masters, and the rest as each rank has it.
        if not (shards.is_partitioned(one) and name in subject.shards):
            live.add([("weight", name, shards.with_padding(one))])
    return live


def _judge_optimizer(subject: Subject, done: str, live: _Contents, files: _Contents) -> None:
    if files.lacks("master weight", live):
        _fail(subject, f"{done} master weight", [], "is not the same in the engine and in the checkpoint")
    keys = files.lacks("optimizer state", live)
    if keys := keys or [key for key in files.roles["optimizer state"] if key not in live.roles["optimizer state"]]:
        _fail(
            subject, f"{done} optimizer state", [], f"`{keys[0]}` is not the same in the engine and in the checkpoint"
        )


def _judge_counts(subject: Subject, done: str, live: _Contents, files: _Contents, left_out: set[str]) -> None:
    for key, (now, *_) in live.roles["count"].items():
        if key in files.roles["count"] and key not in left_out and not files.has("count", key, now):
            words = f"is {now:g} in the engine and {files.roles['count'][key][0]:g} in the checkpoint"
            _fail(subject, f"{done} value", [key], words)


def _judge_weights(subject: Subject, done: str, live: _Contents, files: _Contents, settled: set[str]) -> None:
    wrong = []
    for name, (now,) in live.roles["weight"].items():
        if name in files.roles["weight"]:
            is_right = files.has("weight", name, now)
        else:
            is_right = not (done == "loaded" and files.roles["layer"] and name in subject.shards) or files.has(
                "layer", None, now
            )
        wrong += [] if is_right or name in settled else [name]
    if wrong:
        kind = "weight" if wrong[0] in subject.parameters else "buffer"
        _fail(subject, f"{done} {kind}", wrong, "is not the same in the engine and in the checkpoint")


def _fail(subject: Subject, quantity: str, names: list[str], words: str, symptom: str = "wrong") -> None:
    tensor = names[0] if names else None
    subject.fail(quantity, symptom, words + and_more(len(names)), tensor=tensor, step=subject.steps)
