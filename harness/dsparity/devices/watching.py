"""Watches a rank's streams, and gives each hazard as a fault."""

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from dsparity.devices import extension, native_calls
from dsparity.devices.ordering import Hazard, Ordering, Use
from dsparity.processes.group import Group
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.fault import Access, Fault
from dsparity.schemas.verdict import Claim

#: Files whose frames only pass a call on, so that an access is their caller's.
_PASSING = re.compile(
    rf"^{re.escape(torch.__path__[0])}/|/dsparity/(devices|meters)/|/deepspeed/(comm/|accelerator/|utils/nvtx)"
    r"|/(contextlib|typing_extensions)\.py|^<(?!eval_with)"
)
#: How our headers name a scope of DeepCompile's C++.
_SCOPE = re.compile(r"@(.*):(\d+) (.*)")


class Watch:
    """There is one for a whole process, since torch's hooks cannot be taken back."""

    def __init__(self, device: torch.device, package: Path) -> None:
        self._native, self._device, self._package = extension.load(), device, package
        self.ordering = _trace_cuda(self._native, device) if device.type == "cuda" else Ordering()
        self.faults: list[Fault] = []
        self._native.observe(device, lambda file: bool(_PASSING.search(file)))
        self._look(True)
        native_calls.report()

    @contextlib.contextmanager
    def following(self, step: int, *, fed_ahead: bool = False) -> Iterator[None]:
        """A step, of which 0 is the set-up. What the harness does between them neither races nor orders anything."""
        self._look(False)
        if not fed_ahead:  # moving a batch to the device waits for the current stream
            torch.accelerator.current_stream().synchronize()
        try:
            yield
        finally:
            self._look(True)
        if failure := self._native.failure():
            raise HarnessError(f"the stream check could not follow {failure}")
        for name, arguments in self._native.take_notes():
            getattr(self.ordering, name)(*arguments)
        self.faults += [
            self._fault(hazard, step) for hazard in list(self.ordering.hazards.values())[len(self.faults) :]
        ]

    def everyones(self, group: Group) -> list[Fault]:
        """On rank 0, each race that any rank has, once. Every rank must ask."""
        found: dict[tuple[str, ...], Fault] = {}
        for rank, faults in enumerate(group.gather(self.faults)):
            for fault in faults:
                found.setdefault(tuple(map(str, fault.accesses)), fault.replace(rank=rank))
        return sorted(found.values(), key=lambda fault: fault.step or 0)

    def claim(self) -> Claim:
        return Claim.of("the stream check follows the device's work", self.ordering.launches > 0, "no launch")

    def _look(self, begins: bool) -> None:
        if begins:
            self._native.note("look", [True])
        self._native.pause(begins)
        torch.accelerator.synchronize(self._device)
        if not begins:
            self._native.note("look", [False])

    def _fault(self, hazard: Hazard, step: int) -> Fault:
        first, second = self._access(hazard.first), self._access(hazard.second)
        if hazard.kind == "unordered":
            how, remedy = "may come before", f"{second.stream} does not wait for {first.stream}"
        elif hazard.first.stream == hazard.home:
            how = "is to new memory, whose last owner may still await"
            remedy = f"{second.stream} does not wait for {first.stream}, which allocated it"
        else:
            how = "may reuse freed memory before"
            remedy = f"nothing waits for {first.stream} before the tensor is freed, and it has no `record_stream`"
        when = f"step {step}" if step else "at the start"
        return Fault(
            kind="race",
            symptom=hazard.kind,
            message=f"{when}: race: {second} {how} {first}: {remedy}",
            step=step,
            expected=f"{second.action} comes after {first.action}",
            accesses=(first, second),
        )

    def _access(self, use: Use) -> Access:
        file, line, function, scope, operator = use.place
        if inner := _SCOPE.fullmatch(scope):
            file, line, function = inner[1], int(inner[2]), inner[3]
        path = Path(file)
        return Access(
            writes=use.writes,
            operator=operator.rpartition("::")[2],
            file=str(path.relative_to(self._package)) if path.is_relative_to(self._package) else path.name,
            line=line,
            function=function if inner else scope or function,
            stream=self._name(use.stream),
            stream_number=use.stream,
        )

    def _name(self, stream: int | None) -> str:
        if stream in self.ordering.collective_streams:
            return "NCCL's stream"
        return "the host" if stream is None else f"stream {stream}" if stream else "the default stream"


def _trace_cuda(native: Any, device: torch.device) -> Ordering:
    """torch tells of streams by their handles, and of tensors' streams by their ids. Here a handle is kept negative."""
    from torch.cuda import _gpu_trace as trace

    numbers = {0: 0}

    @functools.cache
    def identify(stream: int) -> int:
        kind = torch.cuda.default_stream(device).device_type
        named = functools.partial(torch.cuda.Stream, device_index=device.index, device_type=kind)
        return numbers.setdefault(~stream if stream < 0 else named(stream_id=stream).cuda_stream, len(numbers))

    def query(event: torch.cuda.Event) -> bool:
        if is_done := ask(event):
            native.note("finish", [event.cuda_event])
        return is_done

    def allocate(address: int) -> None:
        native.note("allocate", [address, 0, ~torch._C._cuda_getCurrentRawStream(device.index)])

    ask, torch.cuda.Event.query = torch.cuda.Event.query, query  # type: ignore[method-assign]
    trace.register_callback_for_event_record(lambda event, stream: native.note("record", [event, ~stream]))
    trace.register_callback_for_event_wait(lambda event, stream: native.note("wait", [event, ~stream]))
    trace.register_callback_for_event_deletion(lambda event: native.note("forget", [event]))
    trace.register_callback_for_event_synchronization(lambda event: native.note("finish", [event]))
    trace.register_callback_for_stream_synchronization(lambda stream: native.note("finish_stream", [~stream]))
    trace.register_callback_for_device_synchronization(lambda: native.note("finish_device", []))
    trace.register_callback_for_memory_allocation(allocate)
    trace.register_callback_for_memory_deallocation(lambda address: native.note("free", [address]))
    torch._C._activate_gpu_trace()
    # Autograd records the streams of its own kernels' gradients, and torch does not tell of that.
    return Ordering(identify, is_kept=lambda use: not use.place[0])
