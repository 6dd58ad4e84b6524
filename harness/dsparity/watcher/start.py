"""Checks that an engine's model starts as the script built or loaded it."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dsparity.capture import parallelism, shards
from dsparity.capture.parallelism import Place
from dsparity.watcher import crashes, sketches, weights
from dsparity.watcher.events import Event, Finding, Remark, and_more
from dsparity.watcher.observing import Guard
from dsparity.watcher.sketches import LENGTH, Part
from dsparity.watcher.subject import Request, Subject, dtype_named


@dataclass
class _Reading:
    places: dict[str, Place]
    #: Each weight before the engine had it, with its size then; and after.
    before: dict[str, tuple[int, Part | None]]
    after: dict[str, Part | None]
    #: The weights that the engine itself sliced for tensor parallelism.
    sliced: set[str]


class Start:
    """Made before the engine is."""

    def __init__(self, model: nn.Module, request: Request) -> None:
        self._request, named = request, dict(model.named_parameters())
        self._weights = {name: (_size(one), sketches.held_part(one, request.dtype)) for name, one in named.items()}
        self._sliced = {name for name, one in named.items() if parallelism.is_sliced(one)}
        asked = request.get("data_types.buffer_dtype")
        self._is_asked, self._dtype = bool(asked), dtype_named(asked) if asked else request.dtype
        self._buffers = {
            name: (one.numel(), sketches.fingerprint(one), sketches.fingerprint(one, 0, self._dtype), self._merges(one))
            for name, one in _buffers(model)
        }

    def judge(self, subject: Subject) -> None:
        model = subject.engine.module
        after = {name: sketches.held_part(one, self._request.dtype) for name, one in model.named_parameters()}
        sliced = {name for name in after if subject.places[name].is_sliced} - self._sliced
        subject.judge("the start", 0, _Reading(subject.places, self._weights, after, sliced), _judged)
        if names := weights.unlike_masters(subject, exactly=True):
            words = f"is not the model's weight{and_more(len(names))}"
            subject.fail("master weight", "moved-early", words, tensor=names[0], step=0)
        for name, one in _buffers(model):
            size, exact, rounded, merges = self._buffers.get(name, (None, None, None, False))
            if exact is None or rounded is None or size != one.numel():
                continue
            if sketches.same(now := sketches.fingerprint(one), exact):
                continue
            if not sketches.same(now, rounded):
                subject.fail(
                    "buffer", "not-as-given", "is not what the model was given", tensor=name, step=0, here=False
                )
            elif merges and not self._is_asked:
                words = f"is rounded to {self._dtype}, in which some of its whole numbers are the same"
                advice = "give it an integer dtype"
                subject.fail("buffer", "rounded", words, tensor=name, step=0, here=False, advice=advice)
            elif not self._is_asked:
                subject.note(f"the model's buffers are rounded to {self._dtype}, as by `model.to`")

    def _merges(self, buffer: Tensor) -> bool:
        return bool(
            self._dtype and buffer.is_floating_point() and _merges_whole_numbers(buffer, buffer.to(self._dtype))
        )


def following_tensor_making(guard: Guard, wrap: Callable[..., Any]) -> Callable[..., Any]:
    """Stands for the function by which `zero.Init` makes torch's constructors give 16-bit tensors."""

    @functools.wraps(wrap)
    def wrap_and_follow(make: Callable[..., Tensor], *arguments: Any, **options: Any) -> Any:
        if make.__name__ not in ("arange", "tensor"):  # the others make constants or noise
            return wrap(make, *arguments, **options)
        originals: list[Tensor] = []

        def make_and_keep(*given: Any, **named: Any) -> Tensor:
            originals[:] = [(made := make(*given, **named)).data]
            return made

        wrapped = wrap(make_and_keep, *arguments, **options)

        def follow(*given: Any, **named: Any) -> Tensor:
            made = wrapped(*given, **named)
            with guard.shielding():
                if guard.is_on and originals:
                    _judge_made(guard, make.__name__, named.get("dtype") is not None, originals.pop(), made.detach())
            return made

        return follow

    return wrap_and_follow


def _judge_made(guard: Guard, function: str, is_explicit: bool, wanted: Tensor, made: Tensor) -> None:
    if made.dtype == wanted.dtype or made.is_meta or wanted.numel() < 2 or torch.equal(made.to(wanted.dtype), wanted):
        return
    if is_explicit or _merges_whole_numbers(wanted, made):
        distinct, left = wanted.unique().numel(), made.unique().numel()
        words = (
            f"is rounded from {wanted.dtype} to {made.dtype} by `zero.Init`, which leaves {left} different values of "
            f"{distinct} (at {crashes.calling_line()})"
        )
        advice = "make it with an integer dtype and convert it afterwards, or make it outside `zero.Init`"
        if distinct > 1:
            guard.tell(Finding("the result", "rounded", words, advice, step=0, tensor=f"torch.{function}"))


def _merges_whole_numbers(exact: Tensor, rounded: Tensor) -> bool:
    """As rounding does to a long row of positions."""
    if torch.equal(rounded.to(exact.dtype), exact) or not torch.equal(exact, exact.round()):
        return False
    return rounded.unique().numel() < exact.unique().numel()


def _size(parameter: Tensor) -> int:
    return 0 if nn.parameter.is_lazy(parameter) else shards.size(parameter)


def _buffers(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for name, one in model.named_buffers():
        if shards.held(one) is not None and not (one.is_complex() or one.is_sparse):
            yield name, one.detach()


def _judged(readings: Sequence[_Reading]) -> Iterator[Event]:
    wrong, unknown = [], []

    def copies(kind: str, name: str, rank: int) -> dict[int, Any]:
        own, place = readings[rank], readings[rank].places[name]
        if kind == "after":
            return sketches.wholes((readings[one].after.get(name) for one in place.replicas), place.size)
        parts = (readings[one].before.get(name, (0, None))[1] for one in place.replicas)
        return sketches.wholes(parts, own.before.get(name, (0, None))[0])

    for rank, reading in enumerate(readings):
        for name in reading.after:
            place = reading.places[name]
            if rank != place.replicas[0] or not place.size:
                continue
            after, before = copies("after", name, rank), copies("before", name, rank)
            given = before.get(rank)
            if name in reading.sliced and given is not None:  # the slices' layout is AutoTP's own
                squares = sum(next(iter(copies("after", name, one).values()), [math.nan])[-1] for one in place.peers)
                unknown += [] if math.isclose(squares, given[LENGTH], rel_tol=1e-9) else [name]
            elif given is None or not after or reading.before[name][0] != place.size:
                unknown.append(name)
            else:
                sources = (
                    [given, *copies("before", name, place.peers[0]).values()] if rank != place.peers[0] else [given]
                )
                wrong += [
                    (sketches.relative(own, given), name, copy, rank)
                    for copy, own in after.items()
                    if not any(sketches.same(own, one) for one in sources)
                ]
    if wrong:
        size, name, copy, source = max(wrong)
        words = f"is not what rank {source}'s model was given (relative error {size:.2g})"
        yield Finding(
            "weight",
            "not-as-given",
            words + and_more(len({one[1] for one in wrong})),
            tensor=name,
            rank=copy,
            size=size,
        )
    if unknown:
        yield Remark("unjudged", f"whether {unknown[0]} starts as it was built, since the engine remade or swapped it")
