"""What the files of a checkpoint hold, and the same things as a live engine has them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor

from dsparity.capture import engine_state, shards

#: A `layer` is a weight in a file of a pipeline's layer or of an expert, which names it otherwise than the model does.
Role = Literal["weight", "layer", "master weight", "optimizer state", "count"]
Entry = tuple[Role, str, Any]

_COUNTS = ("global_steps", "global_samples", "skipped_steps")
_POSITIONS = ("last_epoch", "last_batch_iteration")
_MASTERS = ("single_partition_of_fp32_groups", "fp32_flat_groups", "fp32_groups_flat", "fp32_groups")
SCHEDULER, LOSS_SCALE = "the scheduler's step", "the loss scale"
#: A universal checkpoint's name for the master weights.
MASTER = "fp32"


def obstacle(engine: Any) -> str | None:
    """Why the files do not hold this rank's tensors as they are in memory."""
    if engine.zero_elastic_checkpoint():
        return "elastic checkpoints"
    if any(one and one.device == "nvme" for one in (engine.zero_offload_optimizer(), engine.zero_offload_param())):
        return "checkpoints of state that is on NVMe"
    return None


def is_own_file(content: Any) -> bool:
    """Whether it is part of one of DeepSpeed's checkpoints, where stage 3's empty weights are in order."""
    return isinstance(content, Mapping) and "ds_version" in content


def position(scheduler: Any) -> int | None:
    """How far a scheduler, or its saved state, has come."""
    state = scheduler if isinstance(scheduler, Mapping) else getattr(scheduler, "__dict__", {})
    return next((state[key] for key in _POSITIONS if isinstance(state.get(key), int)), None)


def in_file(engine: Any, path: object, content: Any) -> Iterator[Entry]:
    """Nothing for the optimizer's file of another rank."""
    owner = re.search(r"zero_pp_rank_(\d+)_[^/]*optim_states[^/]*$", str(path))
    if not isinstance(content, Mapping) or (
        owner and int(owner[1]) != dist.get_rank(engine.optimizer.dp_process_group)
    ):
        return
    yield from (("layer", name, one) for name, one in content.items() if isinstance(one, Tensor))
    for section in ("module", "frozen_param_fragments"):
        named = (content.get(section) or {}).items()
        yield from (("weight", name, one) for name, one in named if isinstance(one, Tensor) and one.numel())
    yield from (("count", key, content[key]) for key in _COUNTS if key in content)
    if (reached := position(content.get("lr_scheduler"))) is not None:
        yield "count", SCHEDULER, reached
    yield from _of_optimizer(content.get("optimizer_state_dict") or content.get("optimizer") or {})


def in_universal(folder: Path, name: str) -> dict[str, Tensor]:
    """A parameter's master and its state, by key. The files are mapped, and so read only where they are used."""
    files = (folder / "zero" / name).glob("*.pt")
    # DeepSpeed has just unpickled the same files.
    found = {file.stem: torch.load(file, "cpu", mmap=True, weights_only=False) for file in files}
    return {key: torch.as_tensor(one["param"] if isinstance(one, Mapping) else one) for key, one in found.items()}


def in_optimizer(engine: Any, masters: list[Tensor]) -> Iterator[Entry]:
    for master in masters:
        if shards.is_wrapped(engine):
            yield "master weight", "", master
        yield from (("optimizer state", key, one) for key, one in shards.state_of(engine, master).items())


def counts(engine: Any) -> dict[str, float | None]:
    scale = {LOSS_SCALE: engine_state.loss_scale(engine)} if engine.fp16_enabled() else {}
    return {key: getattr(engine, key) for key in _COUNTS} | {SCHEDULER: position(engine.lr_scheduler)} | scale


def _of_optimizer(state: Mapping[str, Any]) -> Iterator[Entry]:
    for masters in (one for key in _MASTERS for one in state.get(key) or ()):
        yield from (("master weight", "", one) for one in ([masters] if isinstance(masters, Tensor) else masters))
    if (scale := getattr(state.get("loss_scaler"), "cur_scale", state.get("cur_scale"))) is not None:
        yield "count", LOSS_SCALE, scale
    basic = state.get("base_optimizer_state") or state.get("optimizer_state_dict") or state
    for own in basic.get("state", {}).values():
        yield from (("optimizer state", key, one) for key, one in own.items())
