"""When a set of results has not answered the question, so that a command must not exit 0."""

from collections.abc import Sequence

from dsparity.schemas.record import Record

_WITHOUT_VERDICT = ("skip", "unjudged")


def why_no_verdict(records: Sequence[Record], earlier: Sequence[Record] = ()) -> str | None:
    """`earlier` are of the older commits of a range, which may lack a feature that a user's check needs."""
    unjudged = (one for one in earlier if one.status == "unjudged")
    for record in (*records, *unjudged):
        if record.is_users and record.status in _WITHOUT_VERDICT:
            return f"{record.id} has no verdict on DeepSpeed {record.provenance.deepspeed.version}: {record.reason}"
    if all(record.status in _WITHOUT_VERDICT for record in (*records, *earlier)):
        return "nothing was judged: every scenario was skipped or unjudged"
    return None
