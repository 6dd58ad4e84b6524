"""Times two DeepSpeeds side by side: both are launched, and they step in turn.

A shared machine's speed changes several-fold within a second, which is as long as a launch takes. Two steps that are
milliseconds apart meet the same machine.
"""

import contextlib
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from dsparity.processes import messages
from dsparity.processes.job import Failure, Job
from dsparity.processes.parent import Notify
from dsparity.rank.launch import ADDRESS_VARIABLE, MOST_TIMED_STEPS
from dsparity.runner import scheduling
from dsparity.runner.blame import Stopped, blame
from dsparity.runner.jobs import Jobs
from dsparity.runner.launcher import Target
from dsparity.runner.measure import time_launch
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.scenario import Scenario

#: A launch goes on for half as long as it took to start, within these bounds.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1.0, 10.0
#: It takes the usual number of turns at least, unless steps are so slow that it would last too long.
_FEWEST_TURNS, _USUAL_TURNS = 3, 8

#: The step times of one launch of each of two targets, in the order of their turns.
StepTimes = tuple[tuple[float, ...], tuple[float, ...]]


class Dropped(Exception):
    """One target's launch failed. If it is the second, it failed at a point that the first had passed."""

    def __init__(self, side: int, stop: Stopped) -> None:
        super().__init__(stop.reason)
        self.side, self.stop = side, stop


def interleave(scenario: Scenario, first: Target, second: Target, notify: Notify = lambda _: None) -> StepTimes:
    if scenario.large or first.launcher.exclusive:  # two at once might not fit
        return _separately(0, scenario, first, notify), _separately(1, scenario, second, notify)
    with scheduling.machine(alone=True), contextlib.ExitStack() as stack:
        start = time.monotonic()
        sides = [_Side(side, scenario, target, notify, stack) for side, target in enumerate((first, second))]
        for side in sides:
            side.wait_until_warm()
        warm = time.monotonic()
        wanted = min(max((warm - start) / 2, _SHORTEST_SECONDS), _LONGEST_SECONDS)
        turns: list[list[float]] = []
        while len(turns) < MOST_TIMED_STEPS:
            seconds = wanted if len(turns) >= _USUAL_TURNS else _LONGEST_SECONDS
            if len(turns) >= _FEWEST_TURNS and time.monotonic() - warm > seconds:
                break
            turns.append([side.step() for side in sides])
        for side in sides:
            side.finish()
    return tuple(turn[0] for turn in turns), tuple(turn[1] for turn in turns)


def _separately(side: int, scenario: Scenario, target: Target, notify: Notify) -> tuple[float, ...]:
    try:
        return time_launch(scenario, target, notify)
    except Stopped as stop:
        raise Dropped(side, stop) from stop


def _job(jobs: Jobs, address: str) -> Job:
    ranks = jobs.ranks(jobs.launch(jobs.scenario.workload, ("time",)), "dsparity.rank.interleaved:main")
    told = [rank.replace(env=rank.env | {ADDRESS_VARIABLE: address}) for rank in ranks]
    # It spends as long waiting for the other side as stepping.
    return Job(processes=tuple(told), timeout=2 * jobs.timeout + _LONGEST_SECONDS, folder=jobs.folder)


class _Side:
    """One target's launch. It is ended when `stack` closes."""

    def __init__(
        self, side: int, scenario: Scenario, target: Target, notify: Notify, stack: contextlib.ExitStack
    ) -> None:
        parent = target.parent
        if isinstance(parent, Failure):
            raise Dropped(side, blame(parent))
        self._side, self._stack = side, stack
        folder = stack.enter_context(parent.folder())
        address = parent.address.with_name(f"turns-{folder.name}")  # the cache's disk may be one that holds no sockets
        self._listener = stack.enter_context(messages.listen(address))
        stack.callback(address.unlink, missing_ok=True)
        job = _job(Jobs(scenario.fitted_to(target), target, folder, notify), str(address))
        self._size = len(job.processes)
        submitted = stack.enter_context(parent.submit(job))
        self._outcome = stack.enter_context(ThreadPoolExecutor(1)).submit(parent.outcome, submitted, notify)
        stack.callback(_hang_up, submitted)  # which cancels a job that has not ended
        self._ranks: list[tuple[socket.socket, Iterator[dict[str, Any]]]] = []

    def wait_until_warm(self) -> None:
        self._listener.settimeout(0.1)
        while len(self._ranks) < self._size:
            if self._outcome.done():
                self._drop()
            with contextlib.suppress(TimeoutError):
                connection = self._stack.enter_context(self._listener.accept()[0])
                self._ranks.append((connection, messages.receive(connection)))

    def step(self) -> float:
        """Seconds on the slowest rank."""
        try:
            for connection, _ in self._ranks:
                messages.send(connection, {})
            return max([next(answers)["seconds"] for _, answers in self._ranks])
        except (StopIteration, ConnectionError):
            self._drop()

    def finish(self) -> None:
        for connection, _ in self._ranks:
            _hang_up(connection)
        self._outcome.result()

    def _drop(self) -> NoReturn:
        if failure := self._outcome.result().failure:
            raise Dropped(self._side, blame(failure))
        raise HarnessError("the ranks left a timing launch before its end")


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
