"""Stage 3 beside FSDP2: the scenarios that differ in nothing but which of the two runs them."""

import json
from collections.abc import Iterator, Sequence

from pydantic import ValidationError

from dsparity.schemas.record import Record
from dsparity.schemas.training import Training

#: The loop, as a record stores it.
_LOOP, FSDP2 = "engine", "fsdp2"


def is_peer(record: Record) -> bool:
    return record.workload.get(_LOOP) == FSDP2


def pairs(records: Sequence[Record]) -> Iterator[tuple[Record, Record]]:
    """Stage 3's record, and FSDP2's."""
    own = {kinship(one): one for one in records if one.workload.get("stage") == 3 and not is_peer(one)}
    return ((own[key], peer) for peer in records if is_peer(peer) and (key := kinship(peer)) in own)


def kinship(record: Record) -> str:
    """The same for records that differ in nothing but their stage, or in being run by FSDP2."""
    try:  # which fills in the fields that an older record lacks
        workload = Training.model_validate(record.workload).model_dump(mode="json")
    except ValidationError:
        workload = dict(record.workload)
    workload |= {"stage": None} | ({_LOOP: "deepspeed"} if is_peer(record) else {})
    return json.dumps([record.id.partition("/")[0], record.provenance.placement.ranks, workload], sort_keys=True)
