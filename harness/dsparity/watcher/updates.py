"""Follows one update on one rank: the gradient that the optimizer is given, and what becomes of weights and state.

Weights and state are read at a sample of each shard's elements, so that nothing is copied whole.
"""

import contextlib
import itertools
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from dsparity.capture import engine_state, seams, shards
from dsparity.capture.shards import Shard
from dsparity.watcher import kernels, sketches
from dsparity.watcher.kernels import WEIGHT
from dsparity.watcher.rates import hyperparameters
from dsparity.watcher.sketches import LENGTH, Part
from dsparity.watcher.subject import Subject

#: torch's optimizers that treat each element by itself, and so do the same to a flat shard as to a whole tensor.
_ELEMENTWISE = ("ASGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop", "SGD")

Sample = dict[str, Any]


@dataclass
class _Master:
    """A tensor that the optimizer steps."""

    tensor: Tensor
    shards: dict[str, Shard] = field(default_factory=dict)
    #: The sampled elements, and where each shard's are among them.
    at: Any = None
    slices: dict[str, slice] = field(default_factory=dict)
    #: As last seen. None while it is on NVMe.
    sample: Sample | None = None
    steps: int = 0
    expected: kernels.State | None = None

    @property
    def group(self) -> int:
        return next(iter(self.shards.values())).group


class Update:
    """Made just before the engine's `step`."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._engine = subject, subject.engine
        self._groups = list(map(hyperparameters, engine_state.basic_optimizer(self._engine).param_groups))
        self._masters: dict[int, _Master] = {}
        self._stepping: list[_Master] = []
        self._depth = 0
        self.applied: dict[str, Part] = {}
        self.stepped = False
        for name, shard in subject.shards.items():
            if shard.span.count:
                self._masters.setdefault(id(shard.master), _Master(shard.master)).shards[name] = shard
        for master in self._masters.values():
            spots = [one.offset + sketches.positions(one.span.count, subject.steps) for one in master.shards.values()]
            edges = itertools.pairwise(itertools.accumulate(map(len, spots), initial=0))
            master.slices = {name: slice(*edge) for name, edge in zip(master.shards, edges, strict=True)}
            master.at = np.concatenate(spots)
            master.sample = self._sampled(master)
        self._fixed = self._sample_fixed()

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        with register_optimizer_step_pre_hook(self._before), register_optimizer_step_post_hook(self._after):
            yield

    def judge(self, trained: Set[str]) -> None:
        """After the engine's `step`. `trained` are the parameters that got a gradient on this rank."""
        subject = self._subject
        for master in self._masters.values():
            if self.stepped and master.steps != 1:
                symptom, words = (
                    ("wrong", f"was made {master.steps} times") if master.steps else ("missing", "is missing")
                )
                subject.fail("update", symptom, words, tensor=next(iter(master.shards)))
            self._require_unchanged(
                master, "after the optimizer's step" if master.steps else "with no optimizer's step"
            )
        for name, now in self._sample_fixed().items():
            if (
                name in self._fixed
                and name not in trained
                and not np.array_equal(now, self._fixed[name], equal_nan=True)
            ):
                is_weight, managed = name in subject.parameters, name in subject.shards
                subject.habits |= {"frozen-for-a-step"} if managed else set()
                words = f"has changed in the engine's step{', though it is frozen' if is_weight else ''}"
                advice = "freeze it before `deepspeed.initialize`: momentum and weight decay go on" if managed else ""
                subject.fail(
                    *(("weight", "frozen-moved") if is_weight else ("buffer", "changed")),
                    words,
                    tensor=name,
                    advice=advice,
                )

    def _before(self, optimizer: Any, _arguments: Any, options: dict[str, Any]) -> None:
        with self._subject.guard.shielding():
            if any(optimizer is one for one in shards.optimizers(self._engine)):
                self._depth += 1  # a subclass's `step` may call its base's
                if self._depth == 1 and not getattr(optimizer, "found_inf", False):
                    # DeepSpeed's Adam, and torch's fused ones under a scaler, unscale the gradient themselves.
                    divisor = getattr(optimizer, "grad_scale", None)
                    self._begin(
                        optimizer, options.get("grad_scale", 1.0) / (1.0 if divisor is None else float(divisor))
                    )

    def _after(self, optimizer: Any, _arguments: Any, _options: Any) -> None:
        with self._subject.guard.shielding():
            if any(optimizer is one for one in shards.optimizers(self._engine)):
                self._depth -= 1
                while self._stepping and not self._depth:
                    master = self._stepping.pop()
                    before, master.sample = master.sample, self._sampled(master)
                    if master.expected and before and master.sample:
                        self._compare(master, before, master.sample, master.expected)

    def _begin(self, optimizer: Any, scale: float) -> None:
        self.stepped = True
        for group in optimizer.param_groups:
            for master in filter(None, (self._masters.get(id(one)) for one in group["params"])):
                self._stepping.append(master)
                master.steps += 1
                self._require_unchanged(master, "before the optimizer's step")
                self._require_settings(master, hyperparameters(group))
                gradient = master.tensor.grad
                for name, shard in master.shards.items():
                    sketch = np.zeros(LENGTH + 1)
                    if gradient is not None:
                        sketch = sketches.projected(shard.cut(gradient), shard.span.start).cpu().numpy()
                    self.applied[name] = Part(shard.span, np.append(sketch[:LENGTH] * scale, sketch[LENGTH] * scale**2))
                if gradient is not None:
                    master.expected = self._expected(optimizer, group, master, gradient, scale)

    def _expected(self, optimizer: Any, group: Any, master: _Master, gradient: Tensor, scale: float) -> Any:
        """None for an optimizer that is not DeepSpeed's, whose step is by definition what the script asked for."""
        kind, sample = type(optimizer), master.sample or {}
        is_deepspeeds = kind.__module__.startswith("deepspeed.")
        if not (is_deepspeeds and kind.__name__ in (*seams.ADAMS, *seams.LIONS)):
            is_whole = all(one.master.shape == one.parameter.shape for one in master.shards.values())
            is_elementwise = kind.__module__.startswith("torch.") and kind.__name__ in _ELEMENTWISE
            if is_deepspeeds or not (is_whole or is_elementwise):
                self._subject.doubt(f"the update of {kind.__name__}, which is given flat shards in place of tensors")
            return None
        before = {key: np.asarray(one, np.float64) for key, one in sample.items()}
        values = sketches.sample(gradient, master.at).astype(np.float64) * scale
        settings = group | self._groups[master.group]
        with np.errstate(all="ignore"):
            if kind.__name__ in seams.LIONS:
                return kernels.lion(before, values, settings, self._roundoffs(master)[1])
            # FusedAdam counts a group's steps in the state of its last tensor.
            counted = group["params"] if kind.__name__ == "FusedAdam" else [master.tensor]
            count = 1 + max(int(optimizer.state.get(one, {}).get("step", 0)) for one in counted)
            return kernels.adam(before, values, settings, count, bool(optimizer.adam_w_mode))

    def _compare(self, master: _Master, before: Sample, after: Sample, expected: kernels.State) -> None:
        group, (of_weights, of_state) = self._groups[master.group], self._roundoffs(master)
        # The kernels hold the betas in fp32, so 1 - beta is only so exact.
        precision = 1e-4 + 2.0**-22 / max(1 - max(group["betas"]), 1e-6) + 4 * of_state
        for (key, wanted), (name, part) in itertools.product(expected.items(), master.slices.items()):
            known = np.isfinite(wanted[part])
            goal, now = wanted[part][known], after[key][part][known]
            was = before[key][part][known] if key in before else np.zeros(len(goal))
            size, error = (float(np.linalg.norm(one - goal)) for one in (was, now))
            allowed = precision * size + 1e-36 * len(goal) ** 0.5
            if key == WEIGHT:
                allowed += 4 * of_weights * np.linalg.norm(goal) + 8 * of_state * abs(group["lr"]) * len(goal) ** 0.5
            else:
                allowed += 8 * of_state * (np.linalg.norm(was) + np.linalg.norm(goal))
            if not error <= allowed:
                relative = error / size if size and np.isfinite(error) else None
                words = (
                    f"is wrong (relative error {relative:.2g}, rounding allows {allowed / size:.2g})"
                    if relative
                    else ""
                )
                quantity = {WEIGHT: "update", "exp_avg": "first moment"}.get(key, "second moment")
                self._subject.fail(quantity, "wrong", words or "is wrong", tensor=name, size=relative)
                return

    def _roundoffs(self, master: _Master) -> tuple[float, float]:
        """Of the weights, and of the coarsest of them and the state."""
        has_short_state = self._subject.request.get("bf16.bf16_optimizer_states")
        own = torch.finfo(master.tensor.dtype).eps / 2
        return own, max(own, 2.0**-8 if has_short_state else 0.0)

    def _require_settings(self, master: _Master, used: dict[str, Any]) -> None:
        for key, value in self._groups[master.group].items():
            if used.get(key, value) != value:
                words = f"is made with `{key}` {used[key]}, where its group has {value}"
                self._subject.fail("update", "wrong", words, tensor=next(iter(master.shards)))

    def _require_unchanged(self, master: _Master, when: str) -> None:
        before, master.sample = master.sample, self._sampled(master)
        for key, was in before.items() if before and master.sample else ():
            now = (master.sample or {}).get(key)
            if now is None or not np.array_equal(was, now, equal_nan=True):
                differs = np.broadcast_to(was != now, master.at.shape)
                name = next(name for name, part in master.slices.items() if differs[part].any())
                what = "master weight" if key == WEIGHT else f"`{key}`"
                self._subject.fail("update", "wrong", f"is wrong: the engine changed its {what} {when}", tensor=name)
                return

    def _sampled(self, master: _Master) -> Sample | None:
        if not all(one.is_in_memory for one in master.shards.values()):
            return None
        found: Sample = {WEIGHT: sketches.sample(master.tensor, master.at)}
        for key, value in shards.state_of(self._engine, master.tensor).items():
            if isinstance(value, Tensor) and value.numel() == master.tensor.numel():
                found[key] = sketches.sample(value, master.at)
            elif isinstance(value, int | float) or (isinstance(value, Tensor) and value.numel() == 1):
                found[key] = float(value)
        return found

    def _sample_fixed(self) -> Sample:
        """Of the frozen weights and the buffers."""
        subject = self._subject
        frozen = {name: one for name, one in subject.parameters.items() if not one.requires_grad}
        found = {}
        for name, one in (frozen | dict(self._engine.module.named_buffers())).items():
            # A master stands for its weight, which the script may have edited in vain.
            shard = subject.shards.get(name)
            values = (shard.cut(shard.master) if shard.is_in_memory else None) if shard else shards.held(one)
            if values is not None and not values.is_complex():
                found[name] = sketches.sample(values, sketches.positions(values.numel(), subject.steps))
        return found
