"""Watches one engine: chooses the steps to check, and runs the checks around its calls."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsparity.capture import engine_state, parallelism, seams, shards
from dsparity.watcher import checkpoints, exports, gradient_rule, weights
from dsparity.watcher.events import Checked, Event, and_more
from dsparity.watcher.gradients import Gradients
from dsparity.watcher.observing import Call, Observation
from dsparity.watcher.passes import Passes
from dsparity.watcher.rates import Rates
from dsparity.watcher.subject import Subject
from dsparity.watcher.updates import Update

#: How many updates are checked in a row, at the start and after a load.
FIRST_STEPS = 5


class EngineWatch:
    def __init__(self, subject: Subject, rates: Rates, every: int, inside: Callable[[], Any]) -> None:
        """`inside` marks the time that is not the script's."""
        self.subject, self._engine, self._rates, self._every, self._inside = (
            subject,
            subject.engine,
            rates,
            every,
            inside,
        )
        #: Both are there while a step is checked.
        self.gradients: Gradients | None = None
        self._weights: weights.Weights | None = None
        self.is_saving = self.was_loaded_directly = self.is_retired = False
        self.updates = 0
        #: The micro-batches since the last update, and the engine's own count as it was last seen.
        self._taken, self._micro_steps = 0, self._engine.micro_steps
        self._limits = seams.clipping_limits(self._engine)
        #: The script's own limit with the function that it gave it to, and the last step that was checked.
        self._asked_limit: tuple[float, str] | None = None
        self._checked: Checked | None = None
        self._restart()

    def attach(self, passes: Passes) -> None:
        """On the engine itself, so that whatever its class does is inside the observed calls."""
        subject, engine, observe = self.subject, self._engine, self.subject.guard.observe
        if not self.is_retired:
            self._judge_settings()
            if engine.has_moe_layers:
                subject.note("the routing of tokens to experts is taken as given: `dsparity check` judges it")
        observe(*seams.step(engine), self._step, may_stop=True)
        if parallelism.is_pipeline(engine):
            observe(engine, "train_batch", self._train_batch)
        else:
            observe(engine, "backward", functools.partial(passes.backward, subject))
        if hasattr(type(engine), "scale"):
            observe(engine, "scale", functools.partial(passes.scale, subject))
        for owner in {id(one): one for one in (engine, engine.optimizer, engine.basic_optimizer)}.values():
            if hasattr(owner, "zero_grad"):
                observe(owner, "zero_grad", self._zero_grad)
        for direction, seam in zip(("forward", "backward"), seams.gathering(engine), strict=False):
            observe(*seam, functools.partial(self._gather, direction))
        observe(*seams.consolidation(engine), self._consolidate)
        for seam in seams.slice_gathering(engine):
            observe(*seam, functools.partial(exports.slice_gathering, subject))
        observe(engine, "save_checkpoint", self._save, may_stop=True)
        observe(engine, "load_checkpoint", self._load, may_stop=True)

    @property
    def listens(self) -> bool:
        if self.gradients and (seams.is_destroyed(self._engine) or self._is_obstructed()):
            self.retire()
        return self.gradients is not None

    def retire(self) -> None:
        self.is_retired, self.gradients, self._weights = True, None, None

    def ask_clipping(self, parameters: Sequence[Tensor] | None, limit: float, function: str) -> None:
        """The script has called a function that clips, which cannot have reached the engine's gradients."""
        trained = {id(one.parameter) for one in self.subject.shards.values() if one.parameter.requires_grad}
        if parameters is None or trained <= set(map(id, parameters)):
            self._asked_limit = (limit, function)
            self._judge_asked_limit()
        elif not trained.isdisjoint(map(id, parameters)):
            self.subject.doubt(f"the script's `{function}` of some parameters, whose gradients ZeRO has taken away")

    def _restart(self) -> None:
        self._origin, self._owed = self.subject.steps, FIRST_STEPS
        self._begin_step()

    def _begin_step(self) -> None:
        step, since = self.subject.steps + 1, self.subject.steps + 1 - self._origin
        is_due = self._owed or step % self._every == 0 or (since < self._every and since & (since - 1) == 0)
        if is_due and not self._is_obstructed():
            self.gradients, self._weights = Gradients(self.subject), weights.Weights(self.subject)
        else:
            self.gradients = self._weights = None

    def _is_obstructed(self) -> bool:
        self.is_retired = self.is_retired or self.subject.is_obstructed()
        return self.is_retired

    def _step(self, call: Call) -> Observation:
        if self.is_retired:
            counted = self._engine.global_steps
            yield
            self.subject.steps = self._engine.global_steps
            self.updates += self.subject.steps - counted
            return
        engine, subject = self._engine, self.subject
        with self._inside():
            updates, counted = self._ends_accumulation(), engine.global_steps
            if updates:
                self._judge_edits()
            checking = self._checking() if updates and self.listens else contextlib.nullcontext()
            with checking, self._rates.following(updates, moves_freely=bool(call.given(0, "lr_kwargs"))):
                yield
            self._micro_steps, counted = engine.micro_steps, engine.global_steps - counted
            if counted != updates:
                batches = f"{self._taken} of {engine.gradient_accumulation_steps()} micro-batches"
                words = f"{'came early' if counted else 'is missing'}: the engine counted {counted} after {batches}"
                subject.fail("update", "count-ahead" if counted else "missing", words, here=False)
            if updates or counted:
                subject.steps, self.updates, self._taken = subject.steps + 1, self.updates + 1, 0
                self._begin_step()
            elif self.gradients:
                self.gradients.accept()

    def _ends_accumulation(self) -> bool:
        engine, declared = self._engine, seams.declared_boundary(self._engine)
        length = engine.gradient_accumulation_steps()
        if engine.micro_steps != self._micro_steps:  # the script has set it
            self._taken = engine.micro_steps % length
        self._taken += 1
        return self._taken >= length if declared is None else bool(declared)

    def _judge_edits(self) -> None:
        """What the script has done since the last update, and that the next one will undo or pass over."""
        subject = self.subject
        orphans = [name for name, one in subject.given.items() if name not in subject.shards and one.grad is not None]
        if orphans := [name for name in orphans if subject.given[name].requires_grad and subject.places[name].size]:
            found = gradient_rule.never_updated(orphans[0], len(orphans))
            subject.fail(found.quantity, found.symptom, found.words, tensor=found.tensor, advice=found.advice)
        names = weights.unlike_masters(subject) if self.gradients or self.was_loaded_directly else []
        if names and self.was_loaded_directly:
            words = f"is lost{and_more(len(names))}: `load_state_dict` did not reach its master weight"
            advice = "load the weights before `deepspeed.initialize`, or with `engine.load_checkpoint`"
            subject.fail("loaded weight", "stale", words, tensor=names[0], advice=advice)
        elif names and not subject.has_failed:  # or the fault itself may have parted them
            subject.note(
                "the script edits trained weights between steps. Each update starts from the master weights and "
                "undoes that: use `deepspeed.utils.safe_set_full_fp32_param`"
            )
        self.was_loaded_directly = False

    @contextlib.contextmanager
    def _checking(self) -> Iterator[None]:
        subject, engine = self.subject, self._engine
        assert self.gradients and self._weights
        subject.refresh()
        scale, limit, update = seams.loss_scale(engine), self._limit(), Update(subject)
        produced = self.gradients.take()
        with update.following():
            yield
        update.judge(produced.kept.keys() | produced.doubtful.keys() | produced.hidden)
        dtypes = subject.request.dtypes | {one.parameter.dtype for one in subject.shards.values()}
        terms = gradient_rule.Terms(
            divisor=self._divisor(),
            limit=limit,
            roundoff=max(torch.finfo(one).eps / 2 for one in dtypes if one.is_floating_point),
            has_fp16=torch.float16 in dtypes,
            loss_scale=scale,
            grew_late=self._rates.grew_late,
            reported_norm=engine_state.gradient_norm(engine),
        )
        may_skip = seams.overflowed(engine) or (scale != 1 and not engine.fp16_enabled())
        own = gradient_rule.Reading(
            subject.places, produced, update.applied, {*subject.shards}, update.stepped, may_skip
        )

        def rule(readings: Sequence[tuple[gradient_rule.Reading, weights.Reading]]) -> Iterator[Event]:
            with np.errstate(all="ignore"):
                yield from gradient_rule.judged(terms, [one for one, _ in readings])
            yield from weights.judged([one for _, one in readings], update.stepped)

        events = subject.judge("a step", subject.steps + 1, (own, self._weights.read()), rule)
        (checked,) = (one for one in events if isinstance(one, Checked))
        is_overflow = not checked.applied and len(events) == 1
        self._owed = max(self._owed, 1) if is_overflow else max(self._owed - 1, 0)
        self._checked = dataclasses.replace(checked, step=subject.steps + 1)
        self._judge_asked_limit()

    def _divisor(self) -> float:
        if self.subject.request.get("gradient_allreduce_op") == "sum":
            return 1.0
        # A loss that is summed over a sequence's ranks comes back to each of them once for every rank.
        repeats = parallelism.sequence_ranks(self._engine) if self.subject.sums_loss else 1
        return parallelism.batches(self._engine) * repeats

    def _limit(self) -> float | None:
        """The config's, unless the script has changed the engine's since."""
        subject, now = self.subject, seams.clipping_limits(self._engine)
        limit = subject.request.get("gradient_clipping", now[-1]) if now == self._limits else now[-1]
        others = (one for name, one in subject.parameters.items() if name not in subject.shards)
        has_others = not shards.is_wrapped(self._engine) and any(one.grad is not None for one in others)
        return None if limit and has_others else max(float(limit), 0.0)

    def _judge_asked_limit(self) -> None:
        if self._asked_limit is None or self._checked is None or not (norm := self._checked.norm):
            return
        (asked, function), used = self._asked_limit, self._limit() or math.inf
        # torch's own would clip in addition to the engine, and Accelerate's in its place.
        wanted = min(norm, asked, math.inf if function.startswith("accelerator") else used)
        if wanted and abs((factor := min(norm, used) / wanted) - 1) > 0.01:
            applied = f"the engine clips at {used:g}" if math.isfinite(used) else "the engine does not clip"
            words = f"is ignored: the script's `{function}` asks for {asked:g}, but {applied} (norm {norm:.4g})"
            advice = f'set "gradient_clipping": {asked:g} in DeepSpeed\'s config'
            self.subject.fail(
                "clipping", "ignored", words, here=False, factor=factor, advice=advice, step=self._checked.step
            )

    def _judge_settings(self) -> None:
        engine, request = self._engine, self.subject.request
        found = {
            "zero_optimization.stage": int(engine.zero_optimization_stage()),
            "gradient_accumulation_steps": engine.gradient_accumulation_steps(),
            "fp16.enabled": engine.fp16_enabled(),
            "bf16.enabled": engine.bfloat16_enabled(),
            "torch_autocast.enabled": getattr(engine, "torch_autocast_enabled", bool)(),
        }
        for key, value in found.items():
            if isinstance(asked := request.get(key), int) and asked != value:
                self.subject.fail(
                    f"`{key}`", "setting", f"is {value}, where the config gives {asked}", here=False, step=0
                )
        if engine.global_steps:
            self.subject.fail(
                "the engine's step count", "count-ahead", f"starts at {engine.global_steps}", here=False, step=0
            )

    def _train_batch(self, _call: Call) -> Observation:
        with self._inside():
            self.subject.is_in_schedule = True
            try:
                yield
            finally:
                self.subject.is_in_schedule = False

    def _zero_grad(self, _call: Call) -> Observation:
        with self._inside() as is_the_scripts:
            yield
            if is_the_scripts and self.gradients:
                self.gradients.clear(self.subject.given)

    def _gather(self, direction: str, call: Call) -> Observation:
        yield
        if self._weights:
            self._weights.see_gathered(direction, call.given(0, "sub_module"))

    def _consolidate(self, call: Call) -> Observation:
        if not self.is_retired:
            yield from exports.consolidation(self.subject, call)

    def _save(self, call: Call) -> Observation:
        with self._inside():
            self.is_saving = True
            try:
                if self.is_retired:
                    yield
                else:
                    yield from checkpoints.save(self.subject, call)
            finally:
                self.is_saving = False

    def _load(self, call: Call) -> Observation:
        if self.is_retired:
            return
        with self._inside():
            if (yield from checkpoints.load(self.subject, call)):
                self._rates.restart()
                self._micro_steps, self.was_loaded_directly = self._engine.micro_steps, False
                self._restart()
