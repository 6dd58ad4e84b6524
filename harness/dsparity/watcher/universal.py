"""Checks the load of a universal checkpoint, which has each tensor whole in a file. A rank reads only its own span."""

from pathlib import Path

import torch
from torch import Tensor

from dsparity.capture import checkpoints, shards
from dsparity.watcher.events import and_more
from dsparity.watcher.subject import Subject


def judge(subject: Subject, folder: Path) -> None:
    wrong: dict[str, list[str]] = {}
    for name, shard in subject.shards.items():
        saved = checkpoints.in_universal(folder, name)
        place, master = subject.places[name], saved.get(checkpoints.MASTER)
        if master is None or place.is_sliced or shards.is_expert(shard.parameter) or master.numel() != place.size:
            subject.doubt("what a universal checkpoint gives to experts and to tensor-parallel slices")
            continue
        live = {checkpoints.MASTER: shard.master} | shards.state_of(subject.engine, shard.master)
        for key, whole in saved.items() if shard.span.count else ():
            if key == "step":
                is_same = int(live.get(key, 0)) == int(whole)
            else:
                wanted = whole.reshape(-1)[shard.span.start :][: shard.span.count]
                is_same = key in live and _is_same(shard.cut(live[key]), wanted)
            if not is_same:
                wrong.setdefault(key, []).append(name)
    for key, names in wrong.items():
        quantity = "loaded master weight" if key == checkpoints.MASTER else f"loaded `{key}`"
        words = f"is not the same in the engine and in the checkpoint{and_more(len(names))}"
        subject.fail(quantity, "wrong", words, tensor=names[0], step=subject.steps)


def _is_same(loaded: Tensor, saved: Tensor) -> bool:
    return torch.allclose(loaded.cpu(), saved.to(loaded.dtype), 0, 0, equal_nan=True)
