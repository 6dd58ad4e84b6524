"""A trait is a named change to a training. Any set of traits that fit together makes one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Model

#: Words for `Trait.needs`.
ZERO, FLAT = "stage1|stage2|stage3", "stage1|stage2"
#: What `Trait.excluded` and a feature's `clashes` most often say.
RECENT, KNOWN_DEFECT = "older releases lack it", "a known defect, which has a scenario of its own"
AWKWARD = "`hunt` pairs it with the rest"
#: A refusal is tried with each of these, which come last in its id unless its words place them.
BUCKETS = "tiny-buckets|one-bucket"
#: Words for `Trait.tried_with`.
OFFLOADED = "stage2 cpu-optimizer"
EVERYWHERE = ("stage1", "stage2", "stage3", OFFLOADED)
ACCUMULATING = tuple(f"{context} accumulation" for context in EVERYWHERE)


@dataclass(frozen=True)
class Trait:
    name: str
    about: str
    #: Laid over the training's fields: mappings merge, and tuples add up.
    change: Mapping[str, Any] = field(default_factory=dict)
    #: Traits of one axis exclude each other. By default a trait is its own axis.
    axis: str = ""
    #: Words that must all be met. `a|b` is met by either trait.
    needs: str = ""
    #: Each entry is a scenario of its own, outside the covering array: this trait, with just the ones named.
    #: Its id has them in that order, and this trait last unless the entry places it.
    tried_with: tuple[str, ...] = ()
    #: Why it is kept out of the covering array, where a skip or a known defect of its would hide other traits.
    excluded: str = ""
    #: If given, the only traits beyond the core that it shares a row with.
    only_with: tuple[str, ...] | None = None
    #: The model that it needs in place of the default one.
    model: Model | None = None
    #: False for one that names a part of the default model.
    any_model: bool = True
    ranks: int | None = None
    #: As for a scenario.
    cuda_only: bool = False
    gpu_branches: bool = False

    def runs_on(self, device: Device) -> bool:
        return device == "cuda" or not (self.cuda_only or (self.gpu_branches and device == "cpu"))

    def fits(self, names: Collection[str]) -> bool:
        return all(any(name in names for name in word.split("|")) for word in self.needs.split())


def loop_option(name: str, about: str, **more: Any) -> Trait:
    return Trait(name, about, {"loop_options": (name,)}, **more)


def awkward_option(name: str, about: str, *tried_with: str, **more: Any) -> Trait:
    return loop_option(name, about, excluded=AWKWARD, tried_with=tried_with or ("stage2", "stage3"), **more)


def model_option(name: str, about: str, **more: Any) -> Trait:
    usual: dict[str, Any] = {"tried_with": ("stage2", "stage3"), "any_model": False}
    return Trait(name, about, {"model": {"options": (name,)}}, **usual | more)


def setting(name: str, needs: str, settings: dict[str, JsonValue], about: str = "", **more: Any) -> Trait:
    """Keys of DeepSpeed's config that should leave the result unchanged."""
    about = about or ", ".join(f"{key.rpartition('.')[2]} {str(value).lower()}" for key, value in settings.items())
    return Trait(name, about, {"settings": settings}, needs=needs, **more)


def recent_setting(name: str, settings: dict[str, JsonValue], *tried_with: str) -> Trait:
    return setting(name, "", settings, excluded=RECENT, tried_with=tried_with)


def zero(**values: JsonValue) -> dict[str, JsonValue]:
    return {f"zero_optimization.{key}": value for key, value in values.items()}
