"""Holds the hyperparameters, the scheduler and the loss scale to what was asked for. It reads only Python numbers."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from dsparity.capture import checkpoints, engine_state, loss_scaler, seams, shards
from dsparity.watcher import schedules
from dsparity.watcher.scaler import readings, wrong_move
from dsparity.watcher.subject import Subject

_KEYS = ("lr", "betas", "momentum", "eps", "weight_decay")
#: In a loss scale window of this many steps, one halved gradient is a note and no finding, as it is for a scenario.
_LONG_WINDOW = 8
_SCHEDULED = ("lr", "betas", "momentum")


def hyperparameters(group: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(plain, value))
        return float(value) if isinstance(value, torch.Tensor) else value

    return {key: plain(group[key]) for key in _KEYS if key in group}


def most_steps(optimizers: list[Any]) -> int:
    """The highest count in their state."""
    return max((int(state.get("step", 0)) for one in optimizers for state in one.state.values()), default=0)


@dataclass(frozen=True)
class Handover:
    """The basic optimizer, before DeepSpeed has put master weights in it."""

    parameters: list[list[torch.Tensor]]
    groups: list[dict[str, Any]]
    defaults: dict[str, Any]
    steps: int
    is_the_scripts: bool

    @classmethod
    def of(cls, engine: Any, optimizer: Any) -> "Handover":
        groups = optimizer.param_groups
        return cls(
            [list(one["params"]) for one in groups],
            list(map(hyperparameters, groups)),
            hyperparameters(optimizer.defaults),
            most_steps([optimizer]),
            engine.client_optimizer is not None,
        )


class Rates:
    def __init__(self, subject: Subject, handover: Handover) -> None:
        self._subject, self._engine, self._handover = subject, subject.engine, handover
        request = subject.request
        #: The config's schedule, where it is one of DeepSpeed's and the script has brought none.
        self._kind = None if self._engine.client_lr_scheduler else request.get("scheduler.type")
        self._scheduler = self._engine.lr_scheduler
        self._first_rates = {
            subject.shards[name].group: group.get("lr", 0.0)
            for members, group in zip(handover.parameters, handover.groups, strict=True)
            for name in (subject.names[id(one)] for one in members)
            if name in subject.shards
        }
        section = {key: one for key, one in request.get("fp16", {}).items() if one not in (None, "auto")}
        #: The readings of the config that the engine has kept to so far, and its own counts as they were last seen.
        self._scalers = readings(section)
        self._progress = loss_scaler.progress(self._engine)
        self.restart()

    def restart(self) -> None:
        """At the start, and after a load."""
        self._position = checkpoints.position(self._engine.lr_scheduler)
        self._moves_by_script = 0
        #: Whether the loss scale grew in the last step, after a long window.
        self.grew_late = False

    def judge_start(self, position_given: int | None) -> None:
        """`position_given` is that of the script's scheduler, before the engine had it."""
        subject, handover, groups = self._subject, self._handover, self._groups()
        if not handover.is_the_scripts:
            self._judge_made_optimizer()
        for members, given in zip(handover.parameters, handover.groups, strict=True):
            for shard in filter(None, (subject.shards.get(subject.names[id(one)]) for one in members)):
                self._require(given, groups[shard.group], "was given", self._free_keys(), step=0)
        if (steps := most_steps(shards.optimizers(self._engine))) != handover.steps:
            words = f"is {steps} after `deepspeed.initialize`, and was {handover.steps} before it"
            advice = "load the optimizer's state with `engine.load_checkpoint`" if handover.steps else ""
            subject.fail("the optimizer's step count", "count-ahead", words, here=False, step=0, advice=advice)
        start = subject.request.get("scheduler.params.last_batch_iteration", -1)
        wanted = start if self._kind in schedules.DEEPSPEEDS else position_given
        if wanted is not None and self._position != wanted:
            subject.fail(
                "the scheduler", "count-ahead", f"starts at {self._position}, not {wanted}", here=False, step=0
            )
        self._judge_rate(subject.steps + 1)
        if subject.request.dtype == torch.float16:
            scale, asked = seams.loss_scale(self._engine), self._scalers[0].scale
            fitting = [one for one in self._scalers if one.scale == scale]
            self._scalers = fitting or self._scalers
            if not fitting:
                words = f"starts at {scale:g}, where the config gives {asked:g}"
                subject.fail("loss scale", "scale-moved", words, here=False, step=0)

    @contextlib.contextmanager
    def following(self, updates: bool, moves_freely: bool) -> Iterator[None]:
        """Around the engine's `step`. `moves_freely` says that the script tells the scheduler where to go."""
        engine, subject = self._engine, self._subject
        groups, position = self._groups(), checkpoints.position(engine.lr_scheduler)
        scale = seams.loss_scale(engine) if engine.fp16_enabled() and updates else None
        progress = loss_scaler.progress(engine) if updates else None
        if progress and progress != self._progress:  # loaded, or set by the script
            for scaler in self._scalers:
                scaler.resume(*progress)
        if updates and position is not None:
            self._moves_by_script = (
                self._moves_by_script + 1 if self._position is not None and position > self._position else 0
            )
            if self._moves_by_script == 3:
                words = "is stepped both by the engine and by the script, so the schedule runs too fast"
                advice = "remove the script's `scheduler.step()`, or do not give DeepSpeed the scheduler"
                subject.fail("the scheduler", "stepped-twice", words, here=False, advice=advice)
        yield
        applied = updates and not seams.overflowed(engine)
        now = checkpoints.position(engine.lr_scheduler)
        self._position = now if updates else self._position
        if position is not None and now is not None and now - position != applied and not moves_freely:
            words = f"moved by {now - position} in a step that {'was' if applied else 'was not'} applied"
            subject.fail("the scheduler", "count-ahead", words, here=False)
        if type(engine_state.basic_optimizer(engine)).__module__.startswith(("torch.", "deepspeed.")):
            for before, after in zip(groups, self._groups(), strict=False):
                self._require(before, after, "had before the engine's step", self._free_keys() if applied else ())
        if applied:
            self._judge_rate(subject.steps + 2)
        if scale is not None:
            self._judge_scale(scale, applied)

    def _groups(self) -> list[dict[str, Any]]:
        return list(map(hyperparameters, engine_state.basic_optimizer(self._engine).param_groups))

    def _free_keys(self) -> tuple[str, ...]:
        """Those that the engine's scheduler may set."""
        if (scheduler := self._engine.lr_scheduler) is None:
            return ()
        return _SCHEDULED if type(scheduler).__module__.startswith(("torch.", "deepspeed.")) else _KEYS

    def _require(
        self, wanted: Mapping[str, Any], found: Mapping[str, Any], when: str, free: tuple[str, ...], **fields: Any
    ) -> None:
        for key, value in wanted.items():
            if key not in free and found.get(key, value) != value:
                words = f"has `{key}` {found[key]}, and {when} {value}"
                self._subject.fail("the optimizer", "setting", words, here=False, **fields)

    def _judge_made_optimizer(self) -> None:
        request, optimizer = self._subject.request, engine_state.basic_optimizer(self._engine)
        given, kind = hyperparameters(request.get("optimizer.params", {})), request.get("optimizer.type", "").lower()
        found = self._handover.defaults
        if kind in ("adam", "adamw") and found.get("weight_decay"):
            given["adam_w_mode"] = kind == "adamw" or request.get("optimizer.params.adam_w_mode", True)
            mode = getattr(optimizer, "adam_w_mode", isinstance(optimizer, torch.optim.AdamW))
            found = found | {"adam_w_mode": bool(mode)}
        self._require(given, found, "the config gives", (), step=0)

    def _judge_rate(self, step: int) -> None:
        """The one that is set for `step`."""
        request, position = self._subject.request, checkpoints.position(self._scheduler)
        if (
            self._kind not in schedules.DEEPSPEEDS
            or self._engine.lr_scheduler is not self._scheduler
            or position is None
        ):
            return
        for index, group in enumerate(self._groups()):
            if (first := self._first_rates.get(index)) is None:
                continue
            params = request.get("scheduler.params", {}).items()
            given = {key: one[index] if isinstance(one, list) else one for key, one in params if one is not None}
            wanted = schedules.rate(self._kind, given, first, position + 1)
            # The config leaves these open, and releases differ: the first step's rate, and the default peak.
            open_peak = self._kind == "WarmupLR" and "warmup_max_lr" not in given
            others = [first] if step == 1 else []
            if open_peak:
                peaks = (1e-3, self._first_rates.get(0, first))
                others += [schedules.rate(self._kind, given, peak, position + 1) for peak in peaks]
            if not any(math.isclose(group["lr"], one, rel_tol=1e-6, abs_tol=1e-15) for one in (wanted, *others)):
                words = f"is {group['lr']:.4g}, where the config's {self._kind} gives {wanted:.4g}"
                factor = group["lr"] / wanted if wanted else None
                self._subject.fail("learning rate", "wrong", words, here=False, step=step, factor=factor)

    def _judge_scale(self, before: float, applied: bool) -> None:
        after, self._progress = seams.loss_scale(self._engine), loss_scaler.progress(self._engine)
        self.grew_late = after > before and self._scalers[0].window >= _LONG_WINDOW
        for scaler in self._scalers:
            scaler.scale = before  # which the script may have set
            scaler.update(not applied)
        if kept := [scaler for scaler in self._scalers if scaler.scale == after]:
            self._scalers = kept
        else:
            words = wrong_move(before, after, not applied, self._scalers[0].scale)
            self._subject.fail("loss scale", "scale-moved", words, here=False)
