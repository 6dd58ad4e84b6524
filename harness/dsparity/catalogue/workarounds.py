"""A scenario with a known defect's workaround applied, so that the rest of it can be judged."""

import contextlib
from collections.abc import Iterator

from dsparity.catalogue.traits import with_traits
from dsparity.defects import defect, matching
from dsparity.defects.defect import Defect
from dsparity.defects.matching import Situation
from dsparity.defects.releases import PINNED
from dsparity.runner import expected_defects
from dsparity.schemas.errors import UsageError
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Training
from dsparity.training.drops import drops
from dsparity.training.features.registry import Features

#: Joins a scenario's id to a defect's name, in the id of the result.
WITHOUT = "--without-"
#: A key that only lifts a refusal, so that the training is the same with it.
_ALLOWANCE = "zero_allow_untested_optimizer"


def without(scenario: Scenario, name: str) -> Scenario | None:
    """The defect's own workaround where that is a change of the config, or else the least change that avoids it."""
    one = next((one for one in defect.listed() if one.name == name), None)
    # A user's check is made anew from their config for each DeepSpeed, and is theirs to change.
    if one is None or scenario.family == "project" or not isinstance(scenario.workload, Training):
        return None
    avoiding: list[tuple[bool, int, Scenario]] = []
    for words, training in _changes(scenario.workload, one):
        changed = scenario.replace(
            id=f"{scenario.id}{WITHOUT}{name}",
            description=f"{scenario.description}; {words}, to avoid {name}",
            workload=training,
            counterpart=None,
            quick=False,
        )
        situation = expected_defects.situation(changed, PINNED, "cpu")
        if situation and not matching.triggers_of(one, situation):
            avoiding.append((not _follows(one, situation), len(avoiding), changed))
    return min(avoiding)[-1] if avoiding else None


def _changes(training: Training, one: Defect) -> Iterator[tuple[str, Training]]:
    if one.workaround_traits:
        with contextlib.suppress(UsageError):
            yield f"with {one.workaround_traits}", Features(with_traits(training, one.workaround_traits)).training
    yield from ((f"without {words}", rest) for words, rest in drops(training) if rest and rest.stage == training.stage)
    if _ALLOWANCE in one.workaround_config:
        yield f"with `{_ALLOWANCE}`", training.replace(settings=training.settings | {_ALLOWANCE: True})
    if isinstance(stage := one.workaround_config.get("zero_optimization.stage"), int):
        with contextlib.suppress(UsageError):
            yield f"at stage {stage}", Features(training.replace(stage=stage)).training


def _follows(one: Defect, situation: Situation) -> bool:
    return all(situation.settings.get(key, False) == value for key, value in one.workaround_config.items())
