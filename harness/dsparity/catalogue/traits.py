"""The features' traits, and the training that a set of them makes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dsparity.features.registry import FEATURES
from dsparity.schemas.models import Blocks
from dsparity.schemas.training import Optimizer, Training
from dsparity.schemas.trait import Trait

#: Every scenario has one trait of each of these axes, and every valid choice of the four is in the covering array.
CORE_AXES = ("stage", "precision", "offload", "accumulation")

#: The order in which released ids and descriptions name traits. Any other follows these, by name.
_PLACES = {name: place for place, name in enumerate(Path(__file__).with_name("trait_order.txt").read_text().split())}
_ALL = [trait for feature in FEATURES for trait in feature.traits]

TRAITS = {one.name: one for one in sorted(_ALL, key=lambda one: (_PLACES.get(one.name, len(_PLACES)), one.name))}
CORE = frozenset(name for name, trait in TRAITS.items() if trait.axis in CORE_AXES)
REFUSALS = {words: text for feature in FEATURES for words, text in feature.refusals.items()}
CLASHES = {words: why for feature in FEATURES for words, why in feature.clashes.items()} | REFUSALS


def ordered(names: Iterable[str]) -> list[str]:
    wanted = set(names)
    return [name for name in TRAITS if name in wanted]


def compose(traits: Iterable[Trait]) -> Training:
    traits = sorted(traits, key=lambda trait: trait.name)
    model = next((trait.model for trait in traits if trait.model), Blocks())
    # Torch's optimizer needs no native build, so most traits are cheap to try on any release.
    fields = Training(model=model, optimizer=Optimizer(source="torch")).model_dump()
    for trait in traits:
        fields = _overlay(fields, trait.change)
    return Training.model_validate(fields)


def _overlay(value: Any, change: Any) -> Any:
    if isinstance(value, Mapping) and isinstance(change, Mapping):
        return {**value, **{key: _overlay(value.get(key), part) for key, part in change.items()}}
    return value + change if isinstance(value, tuple) and isinstance(change, tuple) else change
