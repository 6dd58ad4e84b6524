"""A feature has three faces: this record, its `Hooks` and its `Expects`. None imports torch until it is called."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias, TypeVar

from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Training
from dsparity.schemas.trait import Trait
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.versions import marks
from dsparity.versions.tree import Tree

Value = TypeVar("Value")
#: The same for every training, or a function of the training.
PerTraining: TypeAlias = Value | Callable[[Training], Value]
Requirement = Callable[[Training, Tree], None]


@dataclass(frozen=True, eq=False)
class Feature:
    """What the coordinator knows of a feature. Each module in `registry.py` lists its own as `FEATURES`."""

    #: A training has the feature if this trait's name is among its options, unless `when` decides.
    trait: Trait | None = None
    _: KW_ONLY
    when: Callable[[Training], bool] | None = None
    #: Further traits that vary it.
    related: tuple[Trait, ...] = ()
    #: Combinations of traits that the covering array leaves out, and why. `a|b` stands for either trait.
    clashes: Mapping[str, str] = field(default_factory=dict)
    #: Likewise those that DeepSpeed may refuse, with a glob over what it says. Each is tried as scenarios of its own.
    refusals: Mapping[str, str] = field(default_factory=dict)

    hooks: type[Hooks] | None = None
    expects: type[Expects] | None = None
    #: What it does to the model in place of its hooks, when the training runs in plain PyTorch.
    without_deepspeed: Callable[[Training, Any], None] | None = None

    #: Its part of DeepSpeed's config, by dotted key. A function is also given the number of ranks.
    config: Mapping[str, Any] | Callable[[Training, int], Mapping[str, Any]] = field(default_factory=dict)
    #: For `check`: moves its keys out of a user's config, which has them dotted, and into a training's fields.
    #: The last argument says whether the run has a GPU's code. A key that one of its traits sets needs no such care.
    adopt: Callable[[dict[str, Any], dict[str, Any], bool], None] = lambda *_: None
    #: Likewise, where it changes the training that the rest of the config has made. It can explain a key to the user.
    adapt: Callable[[dict[str, Any], Training, Callable[[str, str], None]], Training] = lambda _, training, __: training

    #: Raises `Unsupported` for a version that lacks it, by a public name and never by number.
    requires: Requirement = lambda *_: None
    #: Raises `Unequipped` where the machine lacks something.
    requires_tools: Callable[[Training, Device], object] = lambda *_: None
    #: What it changes in DeepSpeed's surroundings, for the record.
    accommodations: Callable[[Training, Device], Iterable[str]] = lambda *_: ()
    #: What it departs from on purpose.
    exempt: PerTraining[Iterable[Invariant]] = ()
    #: How many steps it needs before a steady one.
    warm_up_steps: PerTraining[int] = 0

    needs_zero: bool = False
    #: Whether it writes files that another rank reads.
    needs_shared_folder: bool = False
    #: False where it runs a copy of one of DeepSpeed's files, whose lines may not be the original's.
    is_traced: bool = True
    #: False where the counts of steps cannot be moved ahead, so that only the first steps are judged.
    can_leap: bool = True

    @property
    def traits(self) -> tuple[Trait, ...]:
        return (self.trait, *self.related) if self.trait else self.related

    def is_on(self, training: Training) -> bool:
        if self.when:
            return self.when(training)
        return self.trait is not None and training.has(self.trait.name)


def always(_training: Training) -> bool:
    return True


def value_for(value: PerTraining[Value], training: Training) -> Value:
    return value(training) if callable(value) else value


def needs_key(key: str) -> Requirement:
    return lambda _, tree: marks.require_key(tree, key)


def needs_method(method: str) -> Requirement:
    """One of the engine's."""
    return lambda _, tree: marks.require_engine_method(tree, method)


def needs_name(path: str, name: str) -> Requirement:
    return lambda _, tree: marks.require_name(tree, path, name)
