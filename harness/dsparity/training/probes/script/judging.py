"""Judges a recorded script by the rule for any training. Rank 0 holds the reference, and the others wait for it."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from dsparity.capture import engine_state
from dsparity.parity.choices import Noting
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.parity.replay import Batches
from dsparity.parity.rule import Checker
from dsparity.parity.snapshot import RankView, Snapshot
from dsparity.parity.training import TrainingJudge
from dsparity.schemas.course import EARLY_STEPS, LATE_STEPS
from dsparity.schemas.training import Segment
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.leaping import Leap
from dsparity.training.loops.loop import Loop
from dsparity.training.loops.observation import observe
from dsparity.training.loops.work import Context
from dsparity.training.probes.script import recipe
from dsparity.training.probes.script.recording import Call, Recorder, StepNotes, floating

#: Only applied steps count towards the course, and fp16 may first skip many while its loss scale falls.
_MOST_STEPS = 48
#: What a script may ask the engine, to choose its data or its rate.
_PUBLIC_COUNTS = ("global_steps", "global_samples", "micro_steps")


class _Obstacle(Exception):
    pass


def judge(recorder: Recorder, take_step: Callable[[], bool], context: Context, checker: Checker) -> list[Claim]:
    loop, group = _ScriptLoop(recorder, take_step, context), context.group
    everyones: list[StepNotes] = []
    rates, steps = recipe.Rates(recorder), list[int]()

    def snapshots() -> Iterator[Snapshot]:
        for step, state in observe(loop):
            if loop.ended:
                return
            everyones[:] = group.gather(loop.notes)
            if step and recorder.engine.was_step_applied():
                rates.applied.append(recorder.rates)
                steps.append(loop.notes.steps)
            with torch.random.fork_rng():  # the script's next step must not feel the replay
                yield state
            if len(rates.applied) == EARLY_STEPS + LATE_STEPS:
                return
            loop.note_counts()
            if len(rates.applied) == EARLY_STEPS and not loop.leapt:
                loop.leap(step)

    def batches(_step: int, _replicas: int) -> Batches:
        if obstacle := next(filter(None, (notes.obstacle for notes in everyones)), None):
            raise _Obstacle(obstacle)
        if not all(notes.passes and all(notes.passes) for notes in everyones):
            raise _Obstacle("a step's loss did not go through the engine's forward and backward")
        return [
            [{"place": torch.tensor([rank, index])} for index in range(len(notes.passes))]
            for rank, notes in enumerate(everyones)
        ]

    states = snapshots()
    if group.rank == 0:
        build = functools.partial(_Replaying, recorder, everyones)
        features = [rates, *loop.features.expectations]
        judging = TrainingJudge(loop.training, features, build, batches, group.device, checker)
        try:
            judging.judge(states, loop.training.steps)
            clipped = all(one.norm > loop.training.clipping > 0 for one in judging.steps if one.norm)
            if loop.training.clipping and clipped and loop.hid_norm:
                checker.doubt("every step was clipped and no norm was reported, so a common factor would not show")
        except _Obstacle as obstacle:
            checker.doubt(f"its steps cannot be replayed: {obstacle}")
    for _ in states:
        pass
    if not rates.applied:
        checker.doubt("the script applied no step")
    return list(recipe.claims(recorder, rates.applied[0] if rates.applied else [], steps))


class _ScriptLoop(Loop):
    def __init__(self, recorder: Recorder, take_step: Callable[[], bool], context: Context) -> None:
        super().__init__(recipe.training_of(recorder), context)
        self._recorder, self._take_step, self.ended = recorder, take_step, False
        self.segment, self.notes = Segment(first=0, last=_MOST_STEPS), StepNotes()
        self.hid_norm, self._noting = True, Noting.around(recorder.engine.module)
        self.model = nn.ModuleDict({"model": recorder.engine.module})
        algorithm_of(self.training.optimizer).expose_gradients(engine_state.basic_optimizer(recorder.engine))
        self._leap = Leap(recorder.engine, self.features)

    def note_counts(self) -> None:
        self._leap.note()

    def leap(self, taken: int) -> None:
        """The script still sees the counts of the steps that it took: they are ahead only inside the engine's calls."""
        engine = self._recorder.engine
        before = {name: getattr(engine, name) for name in _PUBLIC_COUNTS}
        self.leapt = self._leap.take(taken)
        gains = {name: getattr(engine, name) - count for name, count in before.items()}

        def move(sign: int) -> None:
            vars(engine).update({name: getattr(engine, name) + sign * gain for name, gain in gains.items()})

        @contextlib.contextmanager
        def ahead() -> Iterator[None]:
            move(1)
            try:
                yield
            finally:
                move(-1)

        move(-1)
        for name in ("forward", "backward", "step"):
            setattr(engine, name, ahead()(getattr(engine, name)))

    def next_step(self) -> Callable[[], list[Any]]:
        def step() -> list[Any]:
            self.ended = not self._take_step()
            self.notes = self._recorder.take()
            return [_result([call.outputs for call in calls]) for calls in self.notes.passes if calls]

        return step

    def view(self, results: list[Any], checksums: dict[str, int]) -> RankView:
        view, precision = super().view(results, checksums), self.training.precision
        view.choices = self._noting.take()
        if precision.is_scaled:
            view.loss_scale = engine_state.loss_scale(self._recorder.engine)
        if self.training.clipping and results:
            view.gradient_norm = engine_state.gradient_norm(self._recorder.engine) or self._recorder.norm
            self.hid_norm &= view.gradient_norm is None
        return view

    @property
    def has_stepped(self) -> bool:
        return engine_state.has_stepped(self._recorder.engine)

    def weights(self) -> Iterator[tuple[str, list[Tensor]]]:
        for name, parameter in self._recorder.parameters.items():
            yield f"model.{name}", engine_state.weights(self._recorder.engine, parameter)

    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        for name, parameter in self._recorder.parameters.items():
            if found := engine_state.moments(self._recorder.engine, parameter, self.moment_keys(f"model.{name}")):
                yield f"model.{name}", found


class _Replaying(nn.Module):
    """Its loss has the value of the model's own, and the gradient of the script's."""

    def __init__(self, recorder: Recorder, everyones: list[StepNotes]) -> None:
        super().__init__()
        self.model, self._everyones = copy.deepcopy(recorder.plain), everyones
        self._casts = bool(recorder.engine.fp16_enabled() and recorder.engine.fp16_auto_cast())

    def forward(self, place: Tensor) -> tuple[Tensor, Tensor]:
        rank, index = place.tolist()
        passes = self._everyones[rank].passes
        outputs = [self._replay(call, place.device) for call in passes[index]]
        pairs = (
            pair
            for call, own in zip(passes[index], outputs, strict=True)
            for pair in zip(own, call.gradients, strict=True)
        )
        pulls = [
            _Pull.apply(output, gradient.to(place.device) * len(passes))
            for output, gradient in pairs
            if gradient is not None
        ]
        loss, joined = _result(outputs)
        return loss + sum(pulls), joined

    def _replay(self, call: Call, device: torch.device) -> list[Tensor]:
        dtype = next(self.model.parameters()).dtype
        exact = dtype == torch.float64

        def placed(value: Tensor) -> Tensor:
            return value.to(device, dtype if value.is_floating_point() and (exact or self._casts) else None)

        for module, mode in zip(self.model.modules(), call.modes, strict=False):
            module.training = mode
        torch.set_rng_state(call.random_state)
        arguments, options = tree_map_only(Tensor, placed, call.inputs)
        with torch.autocast(device.type, call.autocast) if call.autocast and not exact else contextlib.nullcontext():
            return floating(self.model(*arguments, **options))


class _Pull(torch.autograd.Function):
    """Zero, with a given gradient. A product would give NaN where an output is infinite."""

    @staticmethod
    def forward(context: Any, output: Tensor, gradient: Tensor) -> Tensor:
        context.gradient, context.dtype = gradient, output.dtype
        return gradient.new_zeros(())

    @staticmethod
    def backward(context: Any, *scales: Tensor) -> tuple[Tensor, None]:
        return (context.gradient * scales[0]).to(context.dtype), None


def _result(outputs: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
    """The first scalar that the model returns, or else NaN, and all its other outputs in a row."""
    every = [one.detach().double() for own in outputs for one in own]
    loss = next((one for one in every if one.dim() == 0), every[0].new_full((), torch.nan))
    return loss, torch.cat([loss.new_empty(0), *(one.flatten().nan_to_num(0, 0, 0) for one in every if one.dim())])
