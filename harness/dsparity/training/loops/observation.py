"""Runs a training while reading out its whole state after each step."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from dsparity.parity.snapshot import Snapshot, copy
from dsparity.training.loops.loop import Loop

#: Every rank's moment of a larger tensor would not fit in rank 0's memory.
_MOST_ELEMENTS = 2**16


def observe(loop: Loop, judged: bool = False) -> Iterator[tuple[int, Snapshot]]:
    """The state after each step of its segment, of which 0 is the start. Only rank 0's snapshots hold anything.

    The last segment of a judged run goes on to the end of its course.
    """
    group, parted, course = loop.context.group, False, loop.features.course
    watch, fed_ahead = loop.context.watch, loop.features.feeds_ahead
    goes_on = judged and loop.segment.last == loop.training.steps
    for step in range(loop.segment.first, course.length + 1) if goes_on else loop.segment.steps:
        if goes_on and step == course.early + 1:
            loop.leap(course.early)
        take = loop.next_step() if step else list
        following = watch.following(step, fed_ahead=fed_ahead) if watch else contextlib.nullcontext()
        with loop.watching() if judged and step else contextlib.nullcontext(), following:
            results = take()
        if judged:
            loop.note_counts()
        for one in loop.hooks if judged else ():
            one.saw_step(results)
        snapshot, checksums = Snapshot(axes=dict(loop.features.mesh.sizes), leapt=loop.leapt), {}
        for name, (working, master) in loop.weights():
            checksums[name] = checksum(working) + checksum(master)
            if group.rank == 0:
                snapshot.weights[name], snapshot.masters[name] = copy(working), copy(master)
        if group.rank == 0:
            snapshot.buffers = {name: copy(buffer) for name, buffer in loop.model.named_buffers()}
        view = loop.view(results, checksums)
        parting = not parted and not group.agree(checksums)
        parted |= parting
        # Reading is collective, so all must agree that there is something to read.
        for name, moments in loop.moments() if step and not group.any(not loop.has_stepped) else ():
            for kept, moment in zip(
                (snapshot.first, snapshot.second), moments if group.rank == 0 else (), strict=False
            ):
                kept[name] = copy(moment)
            if parting and moments and moments[0].numel() <= _MOST_ELEMENTS:
                view.first[name] = copy(moments[0])
        snapshot.ranks = group.gather(view)
        yield step, snapshot


def checksum(tensor: Tensor) -> int:
    """Of the bits, weighted by position so that shards in the wrong order show."""
    bits = tensor.detach().flatten().view(torch.int16 if tensor.element_size() == 2 else torch.int32).long()
    return int((bits * torch.arange(1, len(bits) + 1, device=bits.device)).sum().item())
