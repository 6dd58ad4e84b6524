"""Which known defects make a scenario's failure `known`. In any other training a defect is only named."""

from collections.abc import Iterable

from dsparity.defects import matching
from dsparity.defects.defect import Defect
from dsparity.defects.matching import Match, Situation
from dsparity.schemas.record import Record
from dsparity.verdicts.habits import situation_of

#: Users' trainings, and those that are made up on the way to find a failure or its cause.
_NOT_BUILT_IN = ("check/", "project/", "hunt/", "control/", "explain/")


def expected(situation: Situation | None, defects: Iterable[Defect] | None = None) -> list[Match]:
    """Those that a judged run should show."""
    if situation is None:
        return []
    certain = (match for match in matching.applying(situation, defects) if not match.conditions)
    return [one for one in certain if not all(own.is_late or situation.device in own.unseen_on for own in one.triggers)]


def of(record: Record, defects: Iterable[Defect] | None = None) -> list[Match]:
    """By name. A defect that the pinned release has fixed excuses nothing."""
    matches = [] if record.id.startswith(_NOT_BUILT_IN) else expected(situation_of(record), defects)
    return sorted((match for match in matches if match.defect.stands), key=lambda match: match.name)
