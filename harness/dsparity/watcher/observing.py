"""Runs the watch's code before and after the job's calls, so that no failure of that code reaches the job."""

import contextlib
import functools
import os
import sys
import traceback
import types
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from dsparity.watcher.events import Event, Finding, Remark
from dsparity.watcher.exchange import Abandoned, Exchange


class Stopped(Exception):
    """Ends a job whose user asked to stop at the first finding."""


class Call(NamedTuple):
    arguments: list[Any]
    options: dict[str, Any]

    def given(self, position: int, name: str, default: Any = None) -> Any:
        return self.arguments[position] if position < len(self.arguments) else self.options.get(name, default)

    def replace(self, position: int, name: str, value: Any) -> None:
        if position < len(self.arguments):
            self.arguments[position] = value
        else:
            self.options[name] = value


#: It yields once, and is sent the call's result. If the call raises, it is closed instead.
Observation = Generator[None, Any, None]
Observer = Callable[[Call], Observation]


class Guard:
    def __init__(self, sink: Callable[[Event], object], *, stops: bool) -> None:
        self.is_on, self.exchange = True, Exchange()
        self._sink, self._stops = sink, stops
        self._first: Finding | None = None
        # Dynamo must not compile the watch into the job's graphs.
        self._begin, self._finish = torch.compiler.disable(self._start), torch.compiler.disable(self._advance)

    def tell(self, event: Event) -> None:
        if isinstance(event, Finding):
            self._first = self._first or event
        self._sink(event)

    @contextlib.contextmanager
    def shielding(self) -> Iterator[None]:
        """A failure in the block turns the watch off on every rank."""
        try:
            yield
        except Exception as error:
            if self.is_on:
                self.is_on, reason = False, _reason(error)
                for tell in (self.exchange.abandon, lambda text: self._sink(Remark("error", text))):
                    with contextlib.suppress(Exception):  # either may be what failed
                        tell(reason)

    def observed(self, function: Callable[..., Any], observer: Observer, *, may_stop: bool = False) -> Any:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            if not self.is_on:
                return function(*arguments, **options)
            observation = self._begin(observer, call := Call(list(arguments), options))
            try:
                result = function(*call.arguments, **call.options)
            except BaseException:
                with self.shielding():
                    observation.close()
                raise
            self._finish(observation, result)
            if may_stop and self._stops and self._first:
                raise Stopped(self._first.message)
            return result

        return wrapper

    def observe(self, owner: Any, name: str, observer: Observer, *, may_stop: bool = False) -> None:
        setattr(owner, name, self.observed(getattr(owner, name), observer, may_stop=may_stop))

    def observe_everywhere(self, observers: Mapping[Callable[..., Any], Observer]) -> None:
        """Each function, under every name by which a module has already imported it."""
        wrappers = {id(function): self.observed(function, observer) for function, observer in observers.items()}
        for module in list(sys.modules.values()):
            if issubclass(type(module), types.ModuleType):
                names = object.__getattribute__(module, "__dict__")  # which leaves a lazy module unloaded
                if not wrappers.keys().isdisjoint(map(id, list(names.values()))):
                    names.update({name: wrappers[id(one)] for name, one in list(names.items()) if id(one) in wrappers})

    def _start(self, observer: Observer, call: Call) -> Observation:
        self._advance(observation := observer(call), None)
        return observation

    def _advance(self, observation: Observation, result: Any) -> None:
        with self.shielding(), contextlib.suppress(StopIteration):
            observation.send(result) if self.is_on else observation.close()


def _reason(error: Exception) -> str:
    if isinstance(error, Abandoned):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [one for one in frames if f"{os.sep}dsparity{os.sep}" in one.filename][-1]
    place = f"{own.filename.rpartition(f'{os.sep}dsparity{os.sep}')[2]}:{own.lineno}"
    return (
        f"the watch is off on all ranks, since it failed on rank {os.environ.get('RANK', 0)} at {place} with "
        f"{type(error).__name__}: {str(error)[:300]}. The job goes on unwatched"
    )
