"""What DeepSpeed must still offer, now that a release has been seen to offer it."""

from collections.abc import Iterator

from dsparity.defects.releases import is_within
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.schemas.verdict import Effect

#: This release has every feature of the built-in scenarios, and shows every effect that they owe.
COMPLETE_SINCE = "0.20.3"
SYMPTOMS = ("removed", "no-effect")


def broken(record: Record) -> Iterator[Fault]:
    if not is_within(record.provenance.deepspeed.version, COMPLETE_SINCE):
        return
    stop = record.evidence.stop
    if stop and stop.cause == "version" and not record.is_users:  # whose config may hold a key dropped long ago
        message = f"a feature of {COMPLETE_SINCE} is gone: {stop.reason}"
        yield Fault(kind="path", symptom="removed", message=message, seen=stop.reason)
    yield from map(unkept, record.evidence.absent)


def unkept(effect: Effect) -> Fault:
    message = f"`{effect.option}` did nothing: " * bool(effect.option) + f"expected that {effect.statement}"
    return Fault(kind="path", symptom="no-effect", message=message, expected=effect.statement)
