"""Which known defects a config has in a release, and which release to take. Nothing is run.

The dashboard's static/audit.js gives the same answer, and a test holds the two together.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from dsparity.defects import matching, settings
from dsparity.defects.defect import Effect, Severity
from dsparity.defects.matching import Match, Situation
from dsparity.defects.releases import COVERED
from dsparity.schemas.base import Data


class Finding(Data):
    name: str
    #: `if` where it also needs what a config does not say.
    applies: Literal["yes", "if"]
    condition: str | None
    effect: Effect
    severity: Severity
    harm: str
    onset: str | None
    introduced: str
    fixed: str | None
    #: Those of the two bounds that may in truth be earlier.
    unmeasured: tuple[str, ...]
    workaround: str | None
    workaround_config: dict[str, Any]


class Move(Data):
    """What taking another release would change."""

    release: str
    #: Of the defects that the config has: those that are gone there, and those that stay.
    fixes: tuple[str, ...]
    keeps: tuple[str, ...]
    brings: tuple[Finding, ...]


class Audit(Data):
    """What `dsparity audit --json` writes."""

    format: Literal[1] = Field(default=1, alias="schema")
    deepspeed: str
    #: Those that apply for certain come first, and then the gravest.
    defects: tuple[Finding, ...]
    #: Of the releases that have none of those that apply for certain. None if there is no such release.
    nearest: str | None
    newest: str | None
    #: To those two; or without them, to the newest of the releases whose defects are the least grave.
    moves: tuple[Move, ...]
    warnings: tuple[str, ...] = ()

    @property
    def certain(self) -> list[Finding]:
        return [one for one in self.defects if one.applies == "yes"]


def audit(config: Mapping[str, Any], release: str) -> Audit:
    """`release` is one of `COVERED`. No release is advised that lacks a feature which this one gives the config."""
    lacking = settings.lacking(config, release)
    able = [one for one in COVERED if set(settings.lacking(config, one)) <= set(lacking)]
    matches = {one: matching.applying(Situation(config, one)) for one in able}
    #: A defect that was not measured in a release counts against moving there.
    suspected = {one: [match for match in matches[one] if not match.needs] for one in able}
    suspected[release] = [match for match in matches[release] if not match.conditions]
    own = [match.name for match in suspected[release]]

    free = [one for one in able if not any(match.name in own for match in suspected[one])]
    advised = [one for one in free if not suspected[one]] or free
    place = COVERED.index(release)
    nearest = min(reversed(advised), key=lambda one: abs(COVERED.index(one) - place), default=None)
    targets = [nearest, advised[-1]] if nearest else [min(reversed(able), key=lambda one: _burden(suspected[one]))]
    return Audit(
        deepspeed=release,
        defects=_findings(matches[release]),
        nearest=nearest,
        newest=advised[-1] if advised else None,
        moves=tuple(
            _move(one, own, matches[release], matches[one]) for one in dict.fromkeys(targets) if one != release
        ),
        warnings=tuple(f"DeepSpeed {release} does not have {feature} yet" for feature in lacking),
    )


def _burden(matches: Sequence[Match]) -> list[int]:
    """How many there are that wreck or stop a training, and then how many of each lesser severity."""
    return [sum(match.defect.severity == severity for match in matches) for severity in ("high", "medium", "low")]


def _move(release: str, own: Sequence[str], here: Sequence[Match], there: Sequence[Match]) -> Move:
    staying, known = [match.name for match in there if not match.needs], {match.name for match in here}
    return Move(
        release=release,
        fixes=tuple(name for name in own if name not in staying),
        keeps=tuple(name for name in own if name in staying),
        brings=_findings([one for one in there if one.name not in (known if one.conditions else own)]),
    )


def _findings(matches: Sequence[Match]) -> tuple[Finding, ...]:
    return tuple(
        Finding(
            **match.defect.model_dump(include={"name", "effect", "severity", "harm", "workaround_config"}),
            **match.span.model_dump(),
            applies="if" if match.conditions else "yes",
            condition=" and ".join(match.conditions) or None,
            onset=match.defect.onset or None,
            workaround=match.defect.workaround or None,
        )
        for match in sorted(matches, key=lambda match: bool(match.conditions))
    )
