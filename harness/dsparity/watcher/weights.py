"""Checks that the model computes with its master weights, and that its replicas agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch.utils._python_dispatch import _disable_current_modes

from dsparity.capture import seams, shards
from dsparity.capture.parallelism import Place
from dsparity.watcher import sketches
from dsparity.watcher.events import Finding, and_more
from dsparity.watcher.sketches import Part, Sketch
from dsparity.watcher.subject import Subject

_AT_A_TIME = 2**20


@dataclass
class Reading:
    """One rank's. Masters are rounded to their working weight's dtype."""

    places: dict[str, Place]
    working: dict[str, Part | None] = field(default_factory=dict)
    masters: dict[str, Part] = field(default_factory=dict)
    #: By parameter and pass: what stage 3 gathered, and this rank's shard at that time.
    gathered: dict[tuple[str, str], tuple[Sketch, Part]] = field(default_factory=dict)


class Weights:
    """For one checked step."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._reading = subject, Reading(subject.places)
        # What stage 3 keeps gathered between steps is read now, before the script can edit it.
        for module in subject.engine.module.modules() if seams.gathering(subject.engine) else ():
            self.see_gathered("forward", module)
        gathered = self._reading.gathered
        gathered |= {(name, "backward"): pair for (name, _), pair in gathered.items()}

    def see_gathered(self, direction: str, module: torch.nn.Module) -> None:
        dtype = self._subject.request.autocast  # in which stage 3 may gather
        with _disable_current_modes():  # selective checkpointing would take these operators for the model's
            for one in seams.gathered(module):
                name = self._subject.names.get(id(one))
                if name and (name, direction) not in self._reading.gathered:
                    if part := sketches.held_part(one, dtype):
                        self._reading.gathered[name, direction] = sketches.fingerprint(one.data, 0, dtype), part
                    else:
                        self._subject.doubt("the weights that are gathered from NVMe")

    def read(self) -> Reading:
        """After the update."""
        for name, shard in self._subject.shards.items():
            self._reading.working[name] = sketches.held_part(shard.parameter)
            if shard.master is not shard.parameter and shard.is_in_memory:
                values = sketches.fingerprint(shard.cut(shard.master), shard.span.start, shard.parameter.dtype)
                self._reading.masters[name] = Part(shard.span, values)
            elif not shard.is_in_memory:
                self._subject.doubt("whether the working weights are the masters, which are on NVMe")
        return self._reading


def unlike_masters(subject: Subject, *, exactly: bool = False) -> list[str]:
    """The parameters whose working weight is not its master rounded, in this rank's span."""

    def differs(shard: shards.Shard) -> bool:
        if shard.master is shard.parameter or not shard.is_in_memory or (working := shards.working(shard)) is None:
            return False
        pairs = zip(working.split(_AT_A_TIME), shard.cut(shard.master).split(_AT_A_TIME), strict=True)
        dtype = shard.master.dtype if exactly else working.dtype
        rounded = ((own.to(master.device, dtype), master.to(dtype)) for own, master in pairs)
        return any(not torch.equal(*pair) and not torch.allclose(*pair, 0, 0, equal_nan=True) for pair in rounded)

    return [name for name, shard in subject.shards.items() if differs(shard)]


def judged(readings: Sequence[Reading], updated: bool) -> Iterator[Finding]:
    """Without an update, a working weight may still have an edit of the script's."""
    found: dict[tuple[str, str], list[tuple[str, int, float]]] = {}
    for symptom, words, *case in _differences(readings, updated):
        found.setdefault((symptom, words), []).append((*case,))  # type: ignore[arg-type]
    for (symptom, words), cases in found.items():
        name, rank, size = max(cases, key=lambda case: case[2])
        text = f"{words} (relative error {size:.2g}){and_more(len({case[0] for case in cases}))}"
        quantity = "weight" if symptom == "ranks-differ" else "working weight"
        yield Finding(quantity, symptom, text, tensor=name, rank=rank, size=size)


def _differences(readings: Sequence[Reading], updated: bool) -> Iterator[tuple[str, str, str, int, float]]:
    def copies(kind: str, name: str, rank: int) -> dict[int, Sketch]:
        place = readings[rank].places[name]
        return sketches.wholes((getattr(readings[one], kind).get(name) for one in place.replicas), place.size)

    for rank, reading in enumerate(readings):
        for name, place in reading.places.items():
            if rank != place.replicas[0]:
                continue
            working, masters = copies("working", name, rank), copies("masters", name, rank)
            first = working if place.is_sliced or rank == place.peers[0] else copies("working", name, place.peers[0])
            for copy, own in working.items() if updated else ():
                master = masters.get(copy, next(iter(masters.values()), own))
                if not sketches.same(own, master):
                    yield "stale", "is not its master weight", name, copy, sketches.relative(own, master)
                elif first and not sketches.same(own, lead := first[min(first)]):
                    yield "ranks-differ", f"differs from rank {min(first)}'s", name, copy, sketches.relative(own, lead)
            for direction in ("forward", "backward"):
                seen = {one: pair for one in place.replicas if (pair := readings[one].gathered.get((name, direction)))}
                shared = sketches.wholes((part for _, part in seen.values()), place.size)
                for one, (own, part) in seen.items():
                    if (whole := shared.get(part.span.copy)) is not None and not sketches.same(own, whole):
                        words = f"is not made of the ranks' shards in the {direction} pass"
                        yield "not-gathered", words, name, one, sketches.relative(own, whole)
