"""A training as `hunt` draws it and a project file keeps it: traits, and the numbers that they leave open."""

import hashlib
from itertools import combinations

from pydantic import Field, JsonValue, PositiveInt

from dsparity.catalogue.traits import CORE_AXES, TRAITS, ordered, scenario_of
from dsparity.schemas.base import Data
from dsparity.schemas.errors import UsageError
from dsparity.schemas.models import Blocks
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Training
from dsparity.training.features.registry import Features


class Draw(Data):
    traits: tuple[str, ...]
    ranks: int = Field(default=2, ge=1, le=4096, strict=True)
    #: Under the trait `accumulation`, in place of its 4.
    accumulation: PositiveInt | None = None
    #: The vocabulary and the two widths of the training family's model.
    sizes: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    #: More of DeepSpeed's config, by dotted key.
    settings: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def name(self) -> str:
        named = [name for name in self.traits if TRAITS[name].change]
        return f"{'-'.join(named)[:60].rstrip('-')}-{hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:4]}"

    @property
    def words(self) -> list[str]:
        """All that it has beyond the plainest training."""
        words = [TRAITS[name].about for name in ordered(self.traits) if TRAITS[name].change]
        words += [f"{self.accumulation} of them"] if self.accumulation else []
        words += [f"layer sizes {self.sizes}"] if self.sizes else []
        words += [f"`{key.rpartition('.')[2]}` {value}" for key, value in self.settings.items()]
        return [*words, f"{self.ranks} rank{'s' if self.ranks > 1 else ''}"]

    def with_traits(self, names: set[str]) -> "Draw":
        return self.replace(traits=tuple(ordered(names)))

    def scenario(self, scenario_id: str) -> Scenario:
        """Raises `UsageError` if its parts do not fit together."""
        if unknown := sorted(set(self.traits) - TRAITS.keys()):
            raise UsageError(f"no trait is called {unknown[0]!r}")
        traits = [TRAITS[name] for name in self.traits]
        axes = [trait.axis for trait in traits if trait.axis]
        if twice := next((axis for axis in axes if axes.count(axis) > 1), None):
            raise UsageError(f"{' and '.join(one.name for one in traits if one.axis == twice)} exclude each other")
        settings = {trait.name: trait.change["settings"] for trait in traits if "settings" in trait.change}
        for one, other in combinations(settings, 2):
            for key in sorted(settings[one].keys() & settings[other].keys()):
                if settings[one][key] != settings[other][key]:
                    raise UsageError(f"{one} and {other} exclude each other: both set {key}")
        named = {*self.traits, *(name for name in _DEFAULTS if TRAITS[name].axis not in axes)}
        if lacking := next((trait for trait in traits if not trait.fits(named)), None):
            raise UsageError(f"{lacking.name} needs {lacking.needs.replace(' ', ' and ').replace('|', ' or ')}")
        other_model = any(trait.model and not isinstance(trait.model, Blocks) for trait in traits)
        if other_model and (self.sizes or not all(trait.any_model for trait in traits)):
            raise UsageError("some of these traits are of the training family's own model, and others need a Llama")
        plain = scenario_of(scenario_id, self.traits, self.words)
        training = plain.workload
        assert isinstance(training, Training)
        training = training.replace(
            model=training.model.replace(shape=self.sizes) if self.sizes else training.model,
            accumulation=self.accumulation or training.accumulation,
            settings=training.settings | self.settings,
        )
        Features(training)
        return plain.replace(workload=training, ranks=self.ranks)


#: What a training has along each core axis if it names nothing.
_DEFAULTS = [next(name for name, trait in TRAITS.items() if trait.axis == axis) for axis in CORE_AXES]
