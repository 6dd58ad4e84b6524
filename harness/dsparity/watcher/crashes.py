"""Says where a job crashed, why it likely did, and whether that is a finding."""

import itertools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Mapping
from types import FrameType

from dsparity.capture import shards
from dsparity.watcher.events import Finding, Remark
from dsparity.watcher.gradients import PARTITIONED_ADVICE

_PLUMBING = {"torch", "dsparity", *sys.stdlib_module_names}
_OF_AN_EMPTY_TENSOR = re.compile(
    r"\[0\]|\(0,?\)|\b0x\d|\dx0\b|size 0\b|must be 2-D|must be a matrix|at least (two|three) dim"
)
_OF_A_SIZE = re.compile(r"size|shape|dim", re.IGNORECASE)
#: Causes that are not DeepSpeed's, though the exception passes through it.
_CAUSES = {
    r"Connection (closed|reset) by peer|remote process exited|Broken pipe": "another rank has ended",
    r"out of memory|can(not|'t) allocate memory": "the memory is full",
    r"No space left on device|Disk quota exceeded|Permission denied": "a file cannot be written",
    r"through the graph a second time": "the script runs backward twice through one forward pass",
    r"modified by an inplace operation": "a tensor that backward needs was changed in place",
    r"does not require grad and does not have a grad_fn": "the loss depends on no parameter that is trained",
}
_OF_DTYPES = re.compile(r"same dtype|expected scalar type|should be the same", re.IGNORECASE)

Frames = list[tuple[FrameType, int]]


def explained(error: BaseException, names: Mapping[int, str], engine: int | None, step: int | None) -> Finding | Remark:
    """`names` are those of the engines' parameters, by id."""
    frames = [one for one in traceback.walk_tb(error.__traceback__) if _package(one[0]) not in _PLUMBING]
    scripts = [one for one in frames if _package(one[0]) != "deepspeed"]
    kind, text = type(error).__name__, " ".join(str(error).split())[:400]
    is_inside = bool(frames) and _package(frames[-1][0]) == "deepspeed"
    is_inside = is_inside and not (_is_in_a_layer(error) or _is_a_wrong_call(error, frames))
    frames = frames if is_inside else frames[: frames.index(scripts[-1]) + 1] if scripts else []
    place = f" (at {_place(*frames[-1])})" if frames else ""
    raised, rank = f"{kind}: {text}{place}", int(os.environ.get("RANK", 0))
    fields = {"engine": engine, "step": step, "rank": rank, "exception": kind, "error": text}
    if not is_inside and frames and isinstance(error, RuntimeError | IndexError | ValueError):
        empty = [one for one in frames[-1][0].f_locals.values() if shards.is_placeholder(one)]
        if (empty and _OF_A_SIZE.search(text)) or (names and _OF_AN_EMPTY_TENSOR.search(text)):
            words = f"is partitioned by stage 3, and so empty, where it is read{place}, which raised {kind}: {text}"
            tensor = names.get(id(empty[0])) if empty else None
            quantity = "weight" if tensor else "a weight"
            return Finding(quantity, "partitioned", words, PARTITIONED_ADVICE, tensor=tensor, **fields)  # type: ignore[arg-type]
    if cause := next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, text, re.IGNORECASE)), None):
        return Remark("error", f"rank {rank} raised {raised}. Likely cause: {cause}")
    if _is_refusal(kind, frames):
        return Remark("error", f"DeepSpeed refuses the script's config: {text}")
    if not is_inside:
        cause = ". Likely cause: the engine casts the weights, and not the inputs" if _OF_DTYPES.search(text) else ""
        return Remark("error", f"the script raised {raised}{cause}")
    called = f", called from {_place(*scripts[-1])}" if scripts else ""
    return Finding("DeepSpeed", "exception", f"raised {raised}{called}", raised_at=_place(*frames[-1]), **fields)  # type: ignore[arg-type]


def calling_line() -> str:
    """The innermost line of the script or of its libraries."""
    frames = traceback.walk_stack(sys._getframe())
    return next(
        (_place(*one) for one in frames if _package(one[0]) not in (*_PLUMBING, "deepspeed")), "an unknown line"
    )


def _is_in_a_layer(error: BaseException) -> bool:
    """Whether it was raised in one of torch's own layers, as in a model that is an `nn.Sequential`."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    below = itertools.takewhile(lambda frame: _package(frame) != "deepspeed", reversed(frames))
    return any(frame.f_code.co_name == "forward" and _package(frame) == "torch" for frame in below)


def _is_a_wrong_call(error: BaseException, frames: Frames) -> bool:
    """Whether the script's own arguments do not fit, and DeepSpeed only passed them on."""
    below = itertools.takewhile(lambda one: _package(one[0]) == "deepspeed", reversed(frames))
    passes_on = all("**" in linecache.getline(frame.f_code.co_filename, line) for frame, line in below)
    return isinstance(error, TypeError) and "argument" in str(error) and passes_on


def _is_refusal(kind: str, frames: Frames) -> bool:
    codes = [frame.f_code for frame, _ in frames if _package(frame) == "deepspeed"]
    is_checking = any(one.co_filename.endswith("/runtime/config.py") or "sanity_check" in one.co_name for one in codes)
    return is_checking or kind == "ZeRORuntimeException"


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _place(frame: FrameType, line: int) -> str:
    """A library's path starts at its package."""
    file, package = frame.f_code.co_filename, _package(frame)
    return f"{file[file.rfind(f'/{package}/') + 1 :]}:{line}: {linecache.getline(file, line).strip()[:200]}"
