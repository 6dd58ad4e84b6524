"""What a training calls and holds in a steady step. Each figure has a step of its own, so none disturbs another."""

import contextlib
import itertools
from collections.abc import Callable

from dsparity.meters import calls, dispatcher, gathered, live_tensors, work
from dsparity.schemas.measurement import Effort, Footprint
from dsparity.training.loops.loop import Loop


def measure(loop: Loop, other_step: Callable[[], None]) -> Footprint:
    """`other_step` takes one step under another meter. It serves here too, as one more in which to see growth."""
    between = [live_tensors.bytes_now()]
    other_step()
    between.append(live_tensors.bytes_now())
    state: list[int] = []
    with dispatcher.counting(), contextlib.ExitStack() as stack:
        loop.next_step()()
        between.append(live_tensors.bytes_now())
        loop.before_update = lambda: state.append(live_tensors.bytes_now())
        whole = stack.enter_context(gathered.watching(loop.model)) if loop.gathers_layers else []
        loop.next_step()()
    between.append(live_tensors.bytes_now())
    loop.before_update = lambda: None
    return Footprint(
        state_bytes=max(state, default=None),
        gathered_share=max(whole) / loop.training.model.parameters if whole else None,
        # A leak shows in every step. A buffer that is made late shows in one.
        growth_bytes=max(min(after - before for before, after in itertools.pairwise(between)), 0),
    )


def effort(loop: Loop) -> Effort:
    called = calls.count(loop.next_step())
    # Dynamo would compile anew under the count, or give up.
    counts = {} if loop.training.compiles else work.Count(loop.next_step()).totals
    on_gpu = loop.context.group.device.type == "cuda"
    kernels, device_seconds = work.on_the_device(loop.next_step()) if on_gpu else (0, None)
    return Effort(
        python_calls=called,
        step_work=work.microseconds(counts) if counts else None,
        work=counts | ({"kernels": kernels} if kernels else {}),
        device_seconds=device_seconds if kernels else None,
    )
