"""Stage 3 beside FSDP2: the scenarios that differ in nothing but which of the two runs them."""

from collections.abc import Iterator, Sequence

from dsparity.schemas.record import Record
from dsparity.schemas.scenario import fingerprint_of

FSDP2 = "fsdp2"


def is_peer(record: Record) -> bool:
    return record.workload.get("loop") == FSDP2


def pairs(records: Sequence[Record]) -> Iterator[tuple[Record, Record]]:
    """Stage 3's record, and FSDP2's."""
    own = {kinship(one): one for one in records if one.workload.get("stage") == 3 and not is_peer(one)}
    return ((own[key], peer) for peer in records if is_peer(peer) and (key := kinship(peer)) in own)


def kinship(record: Record) -> str:
    """The same for records that differ in nothing but their stage, or in being run by FSDP2."""
    workload = record.workload | {"stage": None} | ({"loop": "deepspeed"} if is_peer(record) else {})
    family, ranks = record.id.partition("/")[0], record.provenance.placement.ranks
    return fingerprint_of({"family": family, "ranks": ranks, "workload": workload})
