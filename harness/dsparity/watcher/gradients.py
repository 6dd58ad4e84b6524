"""Adds up, on one rank, the gradients that autograd gives an engine's parameters between two updates."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsparity.capture import seams, shards
from dsparity.watcher import sketches
from dsparity.watcher.sketches import LENGTH, Sketch
from dsparity.watcher.subject import Subject

#: What follows a sketch in a sum of gradients: their squared norms, their norms while still scaled, and their number.
SQUARES, SCALED_NORMS, TERMS = LENGTH, LENGTH + 1, LENGTH + 2

Sums = dict[str, Sketch]
PARTITIONED_ADVICE = (
    "use it inside the `forward` of the module that owns it, or inside `deepspeed.zero.GatheredParameters`, or use "
    "stage 2"
)


@dataclass
class Produced:
    """By parameter, without the loss scale."""

    kept: Sums = field(default_factory=dict)
    #: What the script cleared in a way that the engine may heed or not, such as between two micro-batches.
    doubtful: Sums = field(default_factory=dict)
    #: What `zero_grad` must have removed.
    cleared: Sums = field(default_factory=dict)
    #: The parameters whose gradients the script set by ways that cannot be followed.
    hidden: set[str] = field(default_factory=set)


class Gradients:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._produced = subject, Produced()
        #: Since the engine's last `step`, which may have been a micro-batch's.
        self._fresh: Sums = {}
        #: Each `grad` as the engine last left it.
        self._left: Sums = {}
        #: The parameters that got a gradient in the last backward pass.
        self.reached: set[str] = set()

    @contextlib.contextmanager
    def listening(self, counts: Callable[[], bool], scale: float) -> Iterator[None]:
        """Around one backward pass. `counts` says whether autograd is accumulating, and not just differentiating."""
        subject, arrivals = self._subject, list[tuple[str, Tensor]]()

        def arrived(name: str, gradient: Tensor | None) -> None:
            with subject.guard.shielding():
                if not counts():
                    return
                if gradient is None:  # a function may have written it to `grad` itself
                    self._produced.hidden.add(name)
                elif gradient.numel() == subject.places[name].size:
                    arrivals.append((name, sketches.projected(gradient)))
                else:
                    words = "was used while it was partitioned, and so empty"
                    subject.fail("weight", "partitioned", words, tensor=name, advice=PARTITIONED_ADVICE)

        subject.refresh()
        with contextlib.ExitStack() as stack:
            for name, one in subject.given.items():
                if one.requires_grad:
                    stack.callback(one.register_hook(functools.partial(arrived, name)).remove)
                    self._arrange_hooks(name, one)
            yield
        self.reached = {name for name, _ in arrivals}
        for name, sketch in arrivals:
            self._add(name, sketch.cpu().numpy(), scale)

    def accept(self) -> None:
        """The engine has taken a micro-batch."""
        _move(self._fresh, self._produced.kept, list(self._fresh))

    def clear(self, names: Iterable[str]) -> None:
        """The script has called `zero_grad`."""
        names = list(names)
        if not self._fresh.keys().isdisjoint(names):
            self._subject.habits.add("discarded-gradients")
        _move(self._fresh, self._produced.cleared, names)
        _move(self._produced.kept, self._produced.doubtful, names)

    def hide(self, name: str) -> None:
        self._produced.hidden.add(name)

    def remember(self) -> None:
        """As the script gets control."""
        self._left = self._visible()

    def find_edits(self) -> None:
        """As the script gives control up. Without ZeRO the optimizer takes `grad`, so an edit of it must arrive."""
        now, engine = self._visible(), self._subject.engine
        for name in now.keys() | self._left.keys():
            before, after = (one.get(name, np.zeros(LENGTH + 1)) for one in (self._left, now))
            if np.array_equal(before, after, equal_nan=True):
                continue
            if not after[SQUARES]:  # set to None or to zero
                pool = self._produced.doubtful if shards.is_sharded(engine) else self._produced.cleared
                _move(self._fresh, pool, [name])
                _move(self._produced.kept, pool, [name])
            elif shards.is_sharded(engine) or not np.isfinite(before).all():
                self.hide(name)
            else:
                self._add(name, np.append((after - before)[:LENGTH], after[SQUARES]), seams.loss_scale(engine))

    def take(self) -> Produced:
        self.accept()
        return self._produced

    def _add(self, name: str, sketch: Sketch, scale: float) -> None:
        term = np.append(sketch[:LENGTH] / scale, [sketch[SQUARES] / scale**2, sketch[SQUARES] ** 0.5, 1.0])
        _move({name: term}, self._fresh, [name])

    def _visible(self) -> Sums:
        found = {name: one.grad for name, one in self._subject.given.items() if one.grad is not None}
        for device in {one.device for one in found.values() if one.device.type != "cpu"}:
            torch.get_device_module(device).synchronize(device)  # a reduction may be under way on another stream
        return {name: sketches.projected(one).cpu().numpy() for name, one in found.items()}

    def _arrange_hooks(self, name: str, parameter: Tensor) -> None:
        """What the script's hooks do is part of the gradient. What the engine's do is on trial, so they come later."""

        def of_the_engine(hooks: dict[int, Any]) -> list[int]:
            own = self._subject.hook_ids
            return [key for key, hook in hooks.items() if seams.is_of_the_engine(hook, came_with_it=key in own)]

        hooks, later = parameter._backward_hooks or {}, parameter._post_accumulate_grad_hooks or {}
        for key in of_the_engine(hooks):
            hooks[key] = hooks.pop(key)
        if len(of_the_engine(later)) < len(later):
            self.hide(name)


def _move(source: Sums, target: Sums, names: Iterable[str]) -> None:
    with np.errstate(all="ignore"):
        for name in names:
            if name in source:
                target[name] = target.get(name, 0.0) + source.pop(name)
