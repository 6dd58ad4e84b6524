"""The watch of one process: takes up each engine as it is made, and follows the calls that belong to no one engine."""

import contextlib
import functools
import importlib
import importlib.util
import json
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import deepspeed
import torch
from torch.utils.hooks import RemovableHandle

from dsparity.capture import checkpoints, seams, shards
from dsparity.watcher import crashes, exports
from dsparity.watcher.engines import EngineWatch
from dsparity.watcher.events import Event, Finding, Remark, Started
from dsparity.watcher.observing import Call, Guard, Observation, Observer, Stopped
from dsparity.watcher.passes import Listeners, Passes
from dsparity.watcher.rates import Handover, Rates
from dsparity.watcher.start import Start, following_tensor_making
from dsparity.watcher.subject import Request, Subject


class Session:
    """It lasts as long as the process, or until `guard.is_on` is cleared."""

    def __init__(self, sink: Callable[[Event], object], *, every: int, stops: bool = False) -> None:
        self.guard, self._every = Guard(sink, stops=stops), every
        #: An engine holds its own watch, so that both go when the script lets go of the engine.
        self._watches: list[weakref.ref[EngineWatch]] = []
        self._passes = Passes(self.guard, self._listeners, self._inside)
        self._engines = self._depth = 0
        self._handover: Handover | None = None
        self._follows_libraries = False
        with self.guard.shielding():
            observe, owner = self.guard.observe, deepspeed.DeepSpeedEngine
            observe(owner, "__init__", self._construct, may_stop=True)
            observe(owner, "forward", self._passes.forward)
            observe(*seams.optimizer_handover(), self._hand_over)
            observe(torch.autograd, "_engine_run_backward", self._passes.autograd)
            observe(torch.nn.Module, "zero_grad", self._zero_grad)
            observe(torch.nn.Module, "load_state_dict", self._load_state_dict)
            module, name = seams.tensor_making()
            setattr(module, name, following_tensor_making(self.guard, getattr(module, name)))

    @property
    def steps(self) -> int:
        """The most updates that one engine has ended in this process."""
        return max((one.updates for one in self._live()), default=0)

    @property
    def is_blind(self) -> bool:
        """Whether it is off, or can follow none of the engines that there are."""
        watches = self._live()
        return not self.guard.is_on or (bool(watches) and all(one.is_retired for one in watches))

    def explain(self, error: BaseException) -> Finding | Remark:
        """For an exception that ends the job."""
        subjects = [one.subject for one in self._live()]
        names = {
            id(one): name for own in subjects for name, one in own.parameters.items() if shards.is_partitioned(one)
        }
        if len(subjects) == 1:
            return crashes.explained(error, names, subjects[0].number, subjects[0].steps + 1)
        return crashes.explained(error, names, self._engines or None, None)

    def report_crashes(self) -> None:
        previous = sys.excepthook

        def report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
            previous(kind, error, trace)
            is_rank = self._engines or "RANK" in os.environ  # a launcher imports DeepSpeed too
            if is_rank and isinstance(error, Exception) and not isinstance(error, Stopped):
                with self.guard.shielding():
                    self.guard.tell(self.explain(error))

        sys.excepthook = report

    def _live(self) -> list[EngineWatch]:
        return [watch for one in self._watches if (watch := one())]

    def _listeners(self) -> Listeners:
        return [(one.subject, one.gradients) for one in self._live() if one.listens and one.gradients]

    @contextlib.contextmanager
    def _inside(self) -> Iterator[bool]:
        """Around a call of an engine's or of autograd's. Says whether the script itself made it."""
        is_outermost = not self._depth
        for _, gradients in self._listeners() if is_outermost else ():
            gradients.find_edits()
        self._depth += 1
        try:
            yield is_outermost
        finally:
            self._depth -= 1
        for _, gradients in self._listeners() if is_outermost else ():
            gradients.remember()

    def _construct(self, call: Call) -> Observation:
        engine, model = call.arguments[0], call.given(2, "model")
        request = Request(json.loads(json.dumps(seams.given_config(call.options["config_class"]), default=str)))
        self._engines, self._handover = self._engines + 1, None
        number, position = self._engines, checkpoints.position(call.options.get("lr_scheduler"))
        device = deepspeed.get_accelerator().device_name()
        trains = bool(call.options.get("optimizer") or request.get("optimizer"))
        self.guard.tell(Started(number, type(model).__name__, deepspeed.__version__, device, request.config, trains))
        self._follow_libraries()
        for earlier in self._live():
            if earlier.subject.engine.module is model:
                earlier.retire()
        start, first_hook = Start(model, request), RemovableHandle.next_id
        with self._inside():
            yield
            handover, self._handover = self._handover, None
            given: list[torch.Tensor] = [one for group in handover.parameters for one in group] if handover else []
            subject = Subject(engine, number, request, self.guard, given)
            subject.hook_ids = range(first_hook, RemovableHandle.next_id)
            if is_plain := not subject.is_obstructed():
                start.judge(subject)
            if handover:
                rates = Rates(subject, handover)
                if is_plain:
                    rates.judge_start(position)
                watch = EngineWatch(subject, rates, self._every, self._inside)
                watch.attach(self._passes)
                self._watches.append(weakref.ref(watch))

    def _hand_over(self, call: Call) -> Observation:
        self._handover = Handover.of(*call.arguments[:2])
        yield

    def _follow_libraries(self) -> None:
        """By the time of the first engine, the script has imported what it uses under whichever names."""
        if self._follows_libraries:
            return
        self._follows_libraries = True
        observers: dict[Callable[..., Any], Observer] = {
            torch.save: functools.partial(self._write, "obj", "f"),
            torch.nn.utils.clip_grad_norm_: self._clip,
        }
        for name in ("safe_set_full_grad", "safe_set_local_grad"):
            if setter := getattr(deepspeed.utils, name, None):
                observers[setter] = self._set_gradient
        if setter := getattr(deepspeed.utils, "safe_update_full_grad_vectorized", None):
            observers[setter] = self._set_gradients
        if importlib.util.find_spec("safetensors"):
            writer = importlib.import_module("safetensors.torch").save_file
            observers[writer] = functools.partial(self._write, "tensors", "filename")
        self.guard.observe_everywhere(observers)
        if accelerate := sys.modules.get("accelerate.accelerator"):
            self.guard.observe(accelerate.Accelerator, "clip_grad_norm_", self._clip_through_accelerate)

    def _zero_grad(self, call: Call) -> Observation:
        with self._inside() as is_the_scripts:
            yield
            for subject, gradients in self._listeners() if is_the_scripts else ():
                gradients.clear(filter(None, (subject.names.get(id(one)) for one in call.arguments[0].parameters())))

    def _load_state_dict(self, call: Call) -> Observation:
        yield
        for watch in self._live() if not self._depth else ():
            if any(id(one) in watch.subject.names for one in call.arguments[0].parameters()):
                watch.was_loaded_directly = True

    def _write(self, content: str, target: str, call: Call) -> Observation:
        yield
        watches = self._live()
        for watch in watches if not any(one.is_saving for one in watches) else ():
            if not watch.is_retired:
                exports.judge_file(watch.subject, call.given(0, content), call.given(1, target))

    def _set_gradient(self, call: Call) -> Observation:
        yield
        self._hide([call.given(0, "param")])

    def _set_gradients(self, call: Call) -> Observation:
        yield
        self._hide(call.given(0, "param_list"))

    def _hide(self, parameters: list[torch.Tensor]) -> None:
        for subject, gradients in self._listeners():
            for name in filter(None, (subject.names.get(id(one)) for one in parameters)):
                gradients.hide(name)

    def _clip(self, call: Call) -> Observation:
        """Without ZeRO it edits the gradients, which is followed as any edit is."""
        given = call.given(0, "parameters")
        parameters = [given] if isinstance(given, torch.Tensor) else list(given)
        if isinstance(given, Iterator):  # which is spent now
            call.replace(0, "parameters", (one for one in parameters))
        yield
        for watch in self._live() if not self._depth else ():
            if not watch.is_retired and shards.is_sharded(watch.subject.engine):
                watch.ask_clipping(parameters, float(call.given(1, "max_norm")), "clip_grad_norm_")

    def _clip_through_accelerate(self, call: Call) -> Observation:
        yield
        engine = getattr(getattr(call.arguments[0], "deepspeed_engine_wrapped", None), "engine", None)
        for watch in self._live():
            # The Trainer asks for an infinite limit when it only wants the norm.
            if watch.subject.engine is engine and 0 < (limit := float(call.given(2, "max_norm"))) < math.inf:
                watch.ask_clipping(None, limit, "accelerator.clip_grad_norm_")
