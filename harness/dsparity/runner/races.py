"""Makes a race bite: trains once as usual, and once in an order that CUDA allows and the race needs."""

from collections.abc import Iterable, Iterator
from typing import Any

from dsparity.processes.job import Failure
from dsparity.runner.jobs import Jobs
from dsparity.runner.launcher import Target
from dsparity.schemas.fault import Fault
from dsparity.schemas.scenario import Scenario

HELD_BACK = "held back, as CUDA allows"
_MOST_STREAMS = 3


def consequences(scenario: Scenario, target: Target, faults: Iterable[Fault]) -> Iterator[str]:
    """What goes wrong if a stream that a race does not wait for is slow. The target must be emulated."""
    late = {fault.accesses[0].stream_number: fault.accesses[0].stream for fault in faults if fault.accesses}
    usual = ending(scenario, target) if late else None
    for number, name in list(late.items())[:_MOST_STREAMS] if isinstance(usual, dict) else ():
        if harm := difference(usual, ending(scenario, target, number)):
            yield f"with {name} {HELD_BACK}, {harm}"
            return


def ending(scenario: Scenario, target: Target, slow_stream: int | None = None) -> dict[str, Any] | Failure:
    """Rank 0's losses, and checksums of the trained weights."""
    if isinstance(target.parent, Failure):
        return target.parent
    with target.launcher.parent.folder() as folder:
        jobs = Jobs(scenario, target, folder)
        launch = jobs.launch(scenario.workload, ()).replace(slow_stream=slow_stream)
        outcome = target.parent.run(jobs.ranks(launch, "dsparity.rank.held_back:main"), jobs.timeout)
    return outcome.failure or outcome.values[0]  # type: ignore[return-value]


def difference(usual: Any, found: dict[str, Any] | Failure) -> str | None:
    """On the emulated device a sound training gives the same bits in any order."""
    if isinstance(found, Failure):
        return None if found.cause == "hang" else f"the training crashes: {found.message}"
    for number, (loss, expected) in enumerate(zip(found["losses"], usual["losses"], strict=True), 1):
        if loss != expected:
            return f"the loss of micro-batch {number} is {float(loss):.7g} in place of {float(expected):.7g}"
    changed = [name for name, value in usual["weights"].items() if found["weights"][name] != value]
    return f"{len(changed)} of {len(usual['weights'])} trained weights come out different" if changed else None
