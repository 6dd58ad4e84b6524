"""The features' traits, and the training that a set of them makes. Every built-in training is made here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dsparity.schemas.models import Blocks
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Optimizer, Training
from dsparity.schemas.trait import BUCKETS
from dsparity.training.features.registry import FEATURES

#: Every scenario has one trait of each of these axes, and every valid choice of the four is in the covering array.
CORE_AXES = ("stage", "precision", "offload", "accumulation")

_ALL = [trait for feature in FEATURES for trait in feature.traits]
_CORE = [trait for axis in CORE_AXES for trait in _ALL if trait.axis == axis]

#: The core ones by axis, and then the rest by name.
TRAITS = {one.name: one for one in (*_CORE, *sorted(_ALL, key=lambda one: one.name))}
CORE = frozenset(trait.name for trait in _CORE)
REFUSALS = {words: text for feature in FEATURES for words, text in feature.refusals.items()}
CLASHES = {words: why for feature in FEATURES for words, why in feature.clashes.items()}
CLASHES |= {words.replace(f" {BUCKETS}", ""): text for words, text in REFUSALS.items()}


def ordered(names: Iterable[str]) -> list[str]:
    wanted = set(names)
    return [name for name in TRAITS if name in wanted]


def core_first(names: Iterable[str]) -> list[str]:
    """Each once. The rest stay in their order."""
    given = list(names)
    return list(dict.fromkeys([*ordered(CORE.intersection(given)), *given]))


def compose(names: str, **fields: Any) -> Training:
    """The training with these traits, and then with these `fields` in place of its own."""
    traits = [TRAITS[name] for name in sorted(set(names.split()))]
    model = next((trait.model for trait in traits if trait.model), Blocks())
    # Torch's optimizer needs no native build, so most traits are cheap to try on any release.
    return with_traits(Training(model=model, optimizer=Optimizer(source="torch")), names, **fields)


def with_traits(training: Training, names: str, **fields: Any) -> Training:
    composed = training.model_dump()
    for name in sorted(set(names.split())):
        composed = _overlay(composed, TRAITS[name].change)
    return Training.model_validate(composed | fields)


def scenario_of(scenario_id: str, names: Sequence[str], words: Iterable[str]) -> Scenario:
    """The training of these traits, on the ranks and the device that they need. `words` describe it."""
    traits, about = [TRAITS[name] for name in names], ", ".join(words)
    return Scenario(
        id=scenario_id,
        description=about[0].upper() + about[1:],
        workload=compose(" ".join(names)),
        traits=tuple(names),
        ranks=next((trait.ranks for trait in traits if trait.ranks), None),
        cuda_only=any(trait.cuda_only for trait in traits),
        gpu_branches=any(trait.gpu_branches for trait in traits),
    )


def _overlay(value: Any, change: Any) -> Any:
    if isinstance(value, Mapping) and isinstance(change, Mapping):
        return {**value, **{key: _overlay(value.get(key), part) for key, part in change.items()}}
    return value + change if isinstance(value, tuple) and isinstance(change, tuple) else change
