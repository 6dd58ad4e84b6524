"""Follows backward passes, and measures the factor by which the engine weighs each one.

The engine divides by the accumulation steps and multiplies by the loss scale: at the loss, or by hooks on the model's
outputs. Both are measured, and every path from the loss to a parameter must come to the factor that was asked for.
"""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsparity.capture import parallelism, seams
from dsparity.watcher.events import and_more
from dsparity.watcher.gradients import Gradients
from dsparity.watcher.observing import Call, Guard, Observation
from dsparity.watcher.subject import Subject

#: A node of autograd's graph, and which of its inputs.
Edge = tuple[Any, int]
Listeners = Sequence[tuple[Subject, Gradients]]


@dataclass
class _Loss:
    """One that the script has handed to an engine."""

    edge: Edge
    #: The factor that the script asks for, and the loss scale that comes on top of it.
    share: float
    scale: float
    remove_hook: Callable[[], None] = lambda: None
    #: What its gradient was, once backward has come to it.
    seed: Tensor | None = None


class Passes:
    def __init__(self, guard: Guard, listeners: Callable[[], Listeners], inside: Callable[[], Any]) -> None:
        """`listeners` gives the engines whose step is checked, and `inside` marks the time that is not the script's."""
        self._guard, self._listeners, self._inside = guard, listeners, inside
        self._loss: _Loss | None = None
        #: For each call of autograd that is under way, whether it accumulates.
        self._calls: list[bool] = []
        #: What the engines' hooks multiplied by, in this pass. NaN is a gradient that told nothing.
        self._factors: dict[Edge, float] = {}
        self._precision = 0.0

    def forward(self, _call: Call) -> Observation:
        outputs = yield
        for output in _tensors(outputs) if self._listeners() else ():
            hooks = output._backward_hooks or {}
            for key, hook in list(hooks.items()):
                if output.grad_fn is not None and seams.is_of_the_engine(hook):
                    hooks[key] = functools.partial(self._measured, hook, output.output_nr)

    def backward(self, subject: Subject, call: Call) -> Observation:
        """Of an engine."""
        with self._inside():
            divides = bool(self._listeners()) and seams.divides_loss(subject.engine, *call)
            declared = self._declare(subject, call.given(0, "loss"), divides)
            try:
                yield
            finally:
                self._forget()
        if declared and declared.seed is None:
            subject.fail("backward pass", "missing", "never reached the loss that the engine was given")

    def scale(self, subject: Subject, call: Call) -> Observation:
        """The script goes on to call `backward` on the result."""
        yield
        self._declare(subject, call.given(0, "loss"), divides=True)

    def autograd(self, call: Call) -> Observation:
        accumulates = bool(call.options.get("accumulate_grad"))
        listeners = self._listeners() if accumulates and not any(self._calls) else []
        self._calls.append(accumulates)
        try:
            with self._following(listeners, call.arguments[0]) if listeners else contextlib.nullcontext():
                yield
        finally:
            self._calls.pop()

    @contextlib.contextmanager
    def _following(self, listeners: Listeners, roots: Sequence[Any]) -> Iterator[None]:
        pipeline = next((subject for subject, _ in listeners if subject.is_in_schedule), None)
        if pipeline:
            self._declare(pipeline, seams.stage_loss(pipeline.engine), divides=True)
        loss = self._loss
        scale = loss.scale if loss else seams.loss_scale(pipeline.engine) if pipeline else 1.0
        self._factors, self._precision = {}, 1e-5
        try:
            with self._inside(), contextlib.ExitStack() as stack:
                for _, gradients in listeners:
                    stack.enter_context(gradients.listening(lambda: self._calls[-1], scale))
                yield
            edges = [(one.grad_fn, one.output_nr) for one in roots if isinstance(one, Tensor)]
            for subject, gradients in listeners:
                if gradients.reached:
                    self._judge(subject, gradients, loss, edges)
        finally:
            self._factors = {}
            self._forget()

    def _judge(self, subject: Subject, gradients: Gradients, loss: _Loss | None, edges: list[Edge]) -> None:
        engine, start = subject.engine, 1.0
        if parallelism.sequence_ranks(engine) > 1:
            subject.sums_loss = any(map(_sums_over_ranks, _nodes(edges)))
            subject.habits |= {"gathered_loss" if subject.sums_loss else "method=ulysses"}
        subject.habits |= set() if loss or subject.is_in_schedule else {"direct-backward", "method=tiled"}
        if loss and loss.seed is not None:
            edges, share, start = [loss.edge], loss.share, float(loss.seed.flatten()[0]) / loss.scale
            self._precision = max(self._precision, 2 * torch.finfo(loss.seed.dtype).eps)
            if math.isnan(start):
                subject.fail("gradient", "not-finite", "is NaN, since the engine weighs the loss by NaN")
        elif subject.is_in_schedule:  # the next stage has weighed it
            share = 1.0
        elif seams.loss_scale(engine) == 1:
            share = 1 / engine.gradient_accumulation_steps()
        else:
            subject.doubt("a backward pass whose loss went through neither `engine.backward` nor `engine.scale`")
            for name in gradients.reached:
                gradients.hide(name)
            return
        by_leaf, unseen = _path_factors(edges, start, self._factors)
        ratios = {
            name: sorted(one / share for one in by_leaf.get(id(subject.given[name]), unseen) if math.isfinite(one))
            for name in subject.given
            if name in gradients.reached
        }
        wrong = {name: [one for one in own if abs(one - 1) > self._precision] for name, own in ratios.items()}
        if wrong := {name: own for name, own in wrong.items() if own}:
            name, (factor, *_) = next(iter(wrong.items()))
            asked = f"{share:.4g}{f' times the loss scale of {loss.scale:g}' if loss and loss.scale != 1 else ''}"
            words = (
                f"is scaled by {factor:.4g}{' on some of its paths' if len(ratios[name]) > 1 else ''}"
                f"{and_more(len(wrong))}: the engine should weigh this loss by {asked}"
            )
            advice = "" if loss else "pass the whole loss to `engine.backward`, and call `backward` nowhere else"
            subject.fail("gradient", "scaled", words, tensor=name, factor=factor, size=abs(factor - 1), advice=advice)

    def _declare(self, subject: Subject, loss: Any, divides: bool) -> _Loss | None:
        self._forget()
        if not (isinstance(loss, Tensor) and loss.grad_fn and self._listeners()):
            return None
        share = 1 / subject.engine.gradient_accumulation_steps() if divides else 1.0
        declared = self._loss = _Loss((loss.grad_fn, loss.output_nr), share, seams.loss_scale(subject.engine))
        handle = loss.register_hook(lambda gradient: setattr(declared, "seed", gradient.detach().clone()))
        declared.remove_hook, hooks = handle.remove, loss._backward_hooks or {}
        for key in [key for key in hooks if key != handle.id]:  # this one comes first
            hooks[key] = hooks.pop(key)
        return declared

    def _forget(self) -> None:
        if self._loss:
            self._loss.remove_hook()
        self._loss = None

    def _measured(self, hook: Callable[[Any], Any], place: int, gradient: Tensor | None) -> Any:
        result = hook(gradient)
        if gradient is not None and result is not None and result is not gradient and any(self._calls):
            with self._guard.shielding():
                edge, limits = (torch._C._current_autograd_node(), place), torch.finfo(gradient.dtype)
                self._factors[edge] = self._factors.get(edge, 1.0) * _ratio(result, gradient, 1024 * limits.tiny)
                self._precision = max(self._precision, 2 * limits.eps)
        return result


def _ratio(after: Tensor, before: Tensor, least: float) -> float:
    if not before.numel():
        return math.nan
    pairs = ((float(before.take(at)), float(after.take(at))) for at in (before.argmax(), before.argmin()))
    was, now = max(pairs, key=lambda pair: abs(pair[0]))
    return now / was if abs(was) > least else math.nan


def _path_factors(
    edges: Iterable[Edge], start: float, factors: Mapping[Edge, float]
) -> tuple[dict[int, set[float]], set[float]]:
    """By a leaf's id, the products along its paths. Then those for the leaves that a re-entrant checkpoint hides."""
    if not factors:
        return {}, {start}
    by_leaf, unseen, seen = defaultdict(set), set(), set()
    waiting = [(edge, start) for edge in edges]
    while waiting:
        edge, factor = waiting.pop()
        node, factor = edge[0], float(f"{factor * factors.get(edge, 1.0):.7g}")
        if node is None or math.isnan(factor) or (node, factor) in seen:
            continue
        seen.add((node, factor))
        if hasattr(node, "variable"):
            by_leaf[id(node.variable)].add(factor)
        elif "Checkpoint" in node.name():
            unseen.add(factor)
        waiting += [(following, factor) for following in node.next_functions]
    return by_leaf, unseen


def _nodes(edges: Iterable[Edge]) -> set[Any]:
    seen, waiting = set(), [node for node, _ in edges]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return seen


def _sums_over_ranks(node: Any) -> bool:
    """Whether it is one of torch's differentiable collectives, on one number. Each rank then has the whole loss."""
    is_collective = node.name() in ("_AllGatherBackward", "_AllReduceBackward")
    return is_collective and all(math.prod(one.shape) == 1 for one in node._input_metadata)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _tensors(one)
