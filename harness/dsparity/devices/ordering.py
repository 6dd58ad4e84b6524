"""Whether every access to memory is ordered after the last one that it conflicts with, whatever the timing.

Each stream has a vector clock: how much of every stream's work must be done before its own next piece starts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

#: A file, line and function; the innermost scope of native code; and the operator.
Place = tuple[str, int, str, str, str]
#: Sizes and strides in bytes, of a tensor with gaps.
Layout = tuple[tuple[int, ...], tuple[int, ...]] | None
#: The first address, the one past the last, what lies between, and whether it is written.
Extent = tuple[int, int, Layout, bool]
#: A block, whether it is the host's, and an extent in it.
Span = tuple[int, bool, int, int, Layout, bool]
Clock = dict[int, int]


class Use(NamedTuple):
    #: None is the host.
    stream: int | None
    tick: int
    place: Place
    writes: bool


class Hazard(NamedTuple):
    #: `reused` is of memory that was freed after the first access, and handed out again for the second.
    kind: Literal["unordered", "reused"]
    first: Use
    second: Use
    #: The stream that the memory was allocated on.
    home: int | None


@dataclass
class _Block:
    size: int = 0
    home: int | None = None
    #: By stream, the last use of any memory that this block may have been cut from.
    inherited: dict[int, Use] = field(default_factory=dict)
    recorded: set[int] = field(default_factory=set)
    #: By stream, in the order of their ticks.
    uses: dict[int, dict[Extent, Use]] = field(default_factory=dict)


class Ordering:
    """Its public methods are the things that can happen, and are called in the order in which the host asked."""

    def __init__(self, identify: Callable[[int], int] = int, is_kept: Callable[[Use], bool] = lambda _: False) -> None:
        """`identify` gives one number for all of a stream's names. `is_kept` tells of an unseen `record_stream`."""
        self.hazards: dict[object, Hazard] = {}
        self.launches = 0
        self.collective_streams: set[int] = set()
        self._identify, self._is_kept = identify, is_kept
        self._host: Clock = {}
        self._clocks: dict[int, Clock] = defaultdict(dict)
        self._events: dict[int, Clock] = {}
        self._groups: dict[int, Clock] = {}
        self._blocks: dict[int, _Block] = {}
        self._pinned: dict[int, _Block] = defaultdict(_Block)
        self._freed: dict[int, dict[int, Use]] = defaultdict(dict)
        #: A collective that has not reached its own stream yet.
        self._queued: tuple[int, Place, list[Span]] | None = None
        #: While the harness looks at the training, the events that it records.
        self._aside: set[int] | None = None

    # --- Waiting ---

    def record(self, event: int, stream: int) -> None:
        self._events[event] = dict(self._clocks[self._identify(stream)])
        if self._aside is not None:
            self._aside.add(event)

    def forget(self, event: int) -> None:
        self._events.pop(event, None)

    def wait(self, event: int, stream: int) -> None:
        stream = self._identify(stream)
        _join(self._clocks[stream], self._clock_of(event))
        if self._queued:
            self.collective_streams.add(stream)
            self._communicate(stream, *self._queued)
            self._queued = None

    def finish(self, event: int) -> None:
        _join(self._host, self._clock_of(event))

    def finish_stream(self, stream: int) -> None:
        if self._aside is None:
            _join(self._host, self._clocks[self._identify(stream)])

    def finish_device(self) -> None:
        if self._aside is None:
            _join(self._host, {stream: clock.get(stream, 0) for stream, clock in self._clocks.items()})

    def look(self, begins: int) -> None:
        """The harness waits for the device to read it. A user's loop does not, so those waits must order nothing."""
        self._aside = set() if begins else None

    def _clock_of(self, event: int) -> Clock:
        return {} if self._aside and event in self._aside else self._events.get(event, {})

    # --- Memory ---

    def allocate(self, address: int, size: int, stream: int) -> None:
        stream = self._identify(stream)
        self._blocks[address] = _Block(size, stream, self._freed[stream] if self._aside is None else {})

    def record_stream(self, address: int, stream: int) -> None:
        self._block_at(address).recorded.add(self._identify(stream))

    def free(self, address: int) -> None:
        """The allocator hands the block to its own stream again at once, unless other streams were recorded."""
        block = self._blocks.pop(address, None)
        if block is None or block.home is None or self._aside is not None:
            return
        awaited = [self._host, *(self._clocks[stream] for stream in block.recorded - {block.home})]
        for stream, uses in block.uses.items():
            last, known = next(reversed(uses.values())), self._freed[block.home].get(stream)
            is_pending = all(clock.get(stream, 0) < last.tick for clock in awaited)
            is_held = stream in self.collective_streams or self._is_kept(last)  # torch keeps a collective's tensors
            if is_pending and not is_held and (known is None or known.tick < last.tick):
                self._freed[block.home] = self._freed[block.home] | {stream: last}

    def _block_at(self, address: int) -> _Block:
        """Native code passes pointers into the middle of blocks."""
        inside = (block for start, block in self._blocks.items() if start <= address < start + block.size)
        return self._blocks.get(address) or next(inside, None) or self._blocks.setdefault(address, _Block())

    # --- Accesses ---

    def launch(self, stream: int, place: Place, spans: Iterable[Span]) -> None:
        stream = self._identify(stream)
        clock = self._clocks[stream]
        tick = clock[stream] = clock.get(stream, 0) + 1
        self.launches += 1
        for address, on_host, low, high, layout, writes in spans:
            block = self._pinned[address] if on_host else self._block_at(address)
            use, extent = Use(stream, tick, place, writes), (low, high, layout, writes)
            self._check(block, extent, use, clock)
            uses = block.uses.setdefault(stream, {})
            uses.pop(extent, None)
            uses[extent] = use

    def touch(self, place: Place, spans: Iterable[Span]) -> None:
        for address, _, low, high, layout, writes in spans:
            self._check(self._pinned[address], (low, high, layout, writes), Use(None, 0, place, writes), self._host)

    def collective(self, stream: int, group: int, is_async: int, place: Place, spans: list[Span]) -> None:
        """An asynchronous one runs on the group's own stream, which torch is about to make wait for this one."""
        if is_async:
            self._queued = group, place, spans
        else:
            self._communicate(self._identify(stream), group, place, spans)

    def _communicate(self, stream: int, group: int, place: Place, spans: list[Span]) -> None:
        """NCCL runs a group's collectives one after another, whichever streams they are on."""
        _join(self._clocks[stream], self._groups.get(group, {}))
        self.launch(stream, place, spans)
        self._groups[group] = dict(self._clocks[stream])

    def _check(self, block: _Block, extent: Extent, use: Use, clock: Clock) -> None:
        for stream, uses in block.uses.items():
            if stream == use.stream:
                continue
            done = max(clock.get(stream, 0), self._host.get(stream, 0))
            for other, earlier in reversed(uses.items()):
                if earlier.tick <= done:
                    break
                if (use.writes or earlier.writes) and _overlap(extent, other):
                    self.hazards.setdefault((earlier.place, use.place), Hazard("unordered", earlier, use, block.home))
        for stream, earlier in block.inherited.items() if use.writes else ():
            if earlier.tick > max(clock.get(stream, 0), self._host.get(stream, 0)):
                culprit = use.place if stream == block.home else earlier.place
                self.hazards.setdefault(culprit, Hazard("reused", earlier, use, block.home))


def _join(clock: Clock, other: Clock) -> None:
    for stream, tick in other.items():
        if tick > clock.get(stream, 0):
            clock[stream] = tick


def _overlap(one: Extent, other: Extent) -> bool:
    if one[0] >= other[1] or other[0] >= one[1]:
        return False
    if one[2] is None and other[2] is None:
        return True
    start = min(one[0], other[0])
    memory = np.empty(max(one[1], other[1]) - start, np.uint8)  # never touched
    first, second = (
        np.lib.stride_tricks.as_strided(memory[low - start : high - start], *layout or ())
        for low, high, layout, _ in (one, other)
    )
    return bool(np.shares_memory(first, second))
