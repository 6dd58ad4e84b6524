"""Which known defects a training can meet, and which of them its faults look like.

situation = Situation(config, version, device)
for match in named(situation, faults):
    print(match.advice)
"""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dsparity.defects import defect, settings
from dsparity.defects.defect import Defect
from dsparity.defects.pattern import Pattern
from dsparity.defects.releases import Span, is_within
from dsparity.defects.trigger import Device, Trigger
from dsparity.schemas.fault import Fault


@dataclass(frozen=True)
class Situation:
    """What is known of a training."""

    #: DeepSpeed's, nested or by dotted key, with no "auto" left.
    config: Mapping[str, Any]
    version: str
    #: None is a GPU, for all that is known.
    device: Device | None = None
    #: What its model and its loop do. None where that is not known.
    habits: Collection[str] | None = None
    #: By name, the versions of other packages whose defects count as well.
    packages: Mapping[str, str] = field(default_factory=dict)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        return settings.of(self.config, self.version)


@dataclass(frozen=True)
class Match:
    """A defect that a training has, or may have."""

    defect: Defect
    #: Those of its triggers that hold.
    triggers: tuple[Trigger, ...]
    span: Span
    #: What the training must have as well, and is not known to. Each is a clause that follows "if".
    needs: tuple[str, ...]
    #: False for a release that is older than the oldest in which the defect was looked for.
    is_measured: bool

    @property
    def conditions(self) -> tuple[str, ...]:
        """With none, the training has the defect."""
        return self.needs if self.is_measured else (*self.needs, "the defect is this old, which was not measured")

    @property
    def name(self) -> str:
        return self.defect.name

    @property
    def is_late(self) -> bool:
        return all(trigger.is_late for trigger in self.triggers)

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return *self.defect.patterns, *(pattern for trigger in self.triggers for pattern in trigger.patterns)

    @property
    def advice(self) -> str:
        """Its name, releases, harm and remedy, to follow words such as "this looks like"."""
        condition = f", if {' and '.join(self.conditions)}" if self.conditions else ""
        package = "" if self.defect.package == "deepspeed" else f"in {self.defect.package} "
        remedy = self.span.remedy(self.defect.workaround)
        return f"the known defect {self.name} ({package}{self.span.words}){condition}. {self.defect.harm}. {remedy}"

    def explains(self, fault: Fault) -> bool:
        """Whether the fault has the very figures that the defect gives in the built-in scenarios."""
        return any(pattern.fits(fault) for pattern in self.patterns)

    def resembles(self, fault: Fault) -> bool:
        return any(pattern.resembles(fault) for pattern in self.patterns)


def triggers_of(one: Defect, situation: Situation) -> list[Trigger]:
    """Those that hold for the training, whatever its release and its device."""
    return [
        trigger
        for trigger in one.triggers
        if trigger.fits_config(situation.settings)
        and (situation.habits is None or trigger.fits_habits(situation.habits))
    ]


def applying(situation: Situation, defects: Iterable[Defect] | None = None) -> list[Match]:
    """The gravest first. `defects` default to the listed ones."""
    matches = (_match(one, situation) for one in (defect.listed() if defects is None else defects))
    return sorted(filter(None, matches), key=lambda match: match.defect.gravity)


def named(situation: Situation, faults: Sequence[Fault], defects: Iterable[Defect] | None = None) -> list[Match]:
    """Those that apply and that a fault looks like. One with conditions counts only for a fault that has no other."""
    matches = applying(situation, defects)
    certain = [match for match in matches if not match.conditions and any(map(match.resembles, faults))]
    rest = [fault for fault in faults if not any(match.resembles(fault) for match in certain)]
    return [*certain, *(match for match in matches if match.conditions and any(map(match.resembles, rest)))]


def _match(one: Defect, situation: Situation) -> Match | None:
    version = {"deepspeed": situation.version, **situation.packages}.get(one.package, "")
    span = next((span for span in one.releases if span.may_have(version)), None)
    if span is None or not version or situation.device not in (None, *one.devices):
        return None
    triggers = [own for own in triggers_of(one, situation) if is_within(version, own.since, own.until)]
    if not triggers:
        return None
    needs = []
    if situation.habits is None and all(trigger.condition for trigger in triggers):
        needs.append(", or ".join(dict.fromkeys(trigger.condition for trigger in triggers)))
    if situation.device is None and "cuda" not in one.devices:
        needs.append("you train on CPUs")
    return Match(one, tuple(triggers), span, tuple(needs), span.has(version))
