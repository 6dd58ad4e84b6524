"""The entry of a rank that trains with nobody looking, perhaps with one stream held back, and says where it ends."""

from collections.abc import Callable, Iterable
from typing import Any

from dsparity.devices import extension
from dsparity.rank import arithmetic
from dsparity.rank.launch import Launch
from dsparity.rank.main import build, join
from dsparity.training.features.hooks import Result
from dsparity.training.loops.loop import Loop
from dsparity.training.loops.observation import checksum


def main(payload: dict[str, Any]) -> dict[str, Any]:
    launch = Launch.model_validate(payload)
    arithmetic.configure(launch)
    group = join(launch)
    if launch.slow_stream is not None:
        extension.load().slow_down(launch.slow_stream)
    loop = build(launch, group)
    assert isinstance(loop, Loop)
    steps: Iterable[Callable[[], list[Result]]] = (loop.next_step() for _ in range(loop.training.steps))
    if loop.features.feeds_ahead:
        steps = list(steps)
    losses = [loss for step in steps for loss, _ in step()]
    group.synchronize()
    ending = {name: checksum(working) + checksum(master) for name, (working, master) in loop.weights()}
    answer = {"losses": [repr(loss.item()) for loss in losses], "weights": ending}
    group.synchronize()
    group.barrier()
    return answer
