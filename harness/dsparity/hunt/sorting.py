"""What a failure comes to: a refusal, a defect that is listed already, or a new one."""

import functools
import re
from collections.abc import Iterator
from typing import Literal

from dsparity.catalogue.draws import Draw
from dsparity.catalogue.families import built_in
from dsparity.catalogue.traits import CORE, TRAITS
from dsparity.schemas.fault import Fault, without_figures
from dsparity.schemas.models import Llama
from dsparity.schemas.record import Record
from dsparity.verdicts.known_defects import DEFECTS
from dsparity.verdicts.signs import KnownDefect

Sort = Literal["new", "standing", "refused"]

_STAGES = {name for name, trait in TRAITS.items() if trait.axis == "stage"}
_REFUSING = re.compile(
    r"not (yet |currently )?(be )?(support|compatible|allowed|implemented|used)|unsupported|incompatible|requires?\b"
    r"|needs\b|only (support|work|appl)|supported only|must (be|have)|illegal|please",
    re.IGNORECASE,
)


def fault_of(record: Record) -> Fault | None:
    """Proofs and most bounds on costs are made for the catalogue's sizes, so they do not count here."""
    kinds = ("numbers", "race", "nan", "crash", "hang")
    counted = (one for one in record.faults if one.kind in kinds or one.symptom == "leak")
    return next(counted, None)


def manner(fault: Fault) -> str:
    """The same for two failures that may have one cause. Ranks that are out of step may abort or hang."""
    if fault.symptom == "exception":
        return f"{fault.exception} in {fault.raised_in}"
    if fault.kind == "race":
        return f"race: {fault.expected}"
    return "out of step" if fault.stops else fault.kind if fault.kind != "nan" else "numbers"


def cause(draw: Draw, fault: Fault) -> str:
    """Of a shrunk failure. An exception has its place, and anything else is known by what it needs."""
    if fault.symptom == "exception":
        return f"{manner(fault)}: {without_figures(fault.error or '')[:40]}"
    own = [name for name in draw.traits if name not in CORE]
    return f"{manner(fault)}: {' '.join(own or draw.traits)}"


def is_refusal(fault: Fault) -> bool:
    """Raised by DeepSpeed itself, in words that say what it does not support, or by a rule of its config's."""
    if fault.exception == "ValidationError":  # the schema's own complaints, of a type or a bound, are no such rule
        return bool(re.search("Value error|Assertion failed", fault.error or ""))
    return _is_deliberate(fault) and bool(_REFUSING.search(fault.error or ""))


def standing(draw: Draw, fault: Fault, record: Record) -> str | None:
    """The listed defect that has this kind of fault, in a scenario whose traits the draw has too."""
    names = _names(draw)
    for defect in (one for one in DEFECTS if one.stands_in(record)):
        signs = [
            sign.replace(factor=None, steps=None, size=None, tensor=None, in_sequels=True) for sign in defect.signs
        ]
        if _is_triggered(defect, names) and any(sign.fits(one) for sign in signs for one in (fault, *record.faults)):
            return defect.name
    return None


def raises_as(shrunk: Draw, fault: Fault, record: Record) -> str | None:
    """The listed defect that has the same exception, and needs one of the same traits: so this is another trigger."""
    needed = set(shrunk.traits) - CORE
    for defect in (one for one in DEFECTS if fault.symptom == "exception" and one.stands_in(record)):
        # Torch has the same words for many causes, so those count only with their place.
        alike = any(sign.fits(fault) for sign in defect.signs if sign.raised_at or _is_deliberate(fault))
        if alike and any(needed & traits for traits in _scenarios(defect)):
            return defect.name
    return None


def nears_a_standing_defect(draw: Draw) -> bool:
    """Whether it has what a listed one needs, though at another stage or in another precision."""
    names = _names(draw)
    return any(_is_triggered(defect, names) for defect in DEFECTS)


def meets_a_standing_defect(draw: Draw) -> bool:
    """Whether it has every trait of a scenario that is listed for one."""
    names = _names(draw)
    return any(traits <= names for defect in DEFECTS for traits in _scenarios(defect))


def _is_deliberate(fault: Fault) -> bool:
    return (fault.raised_at or "").partition(": ")[2].startswith(("raise", "assert"))


def _names(draw: Draw) -> set[str]:
    """Its traits, and those that they and its numbers amount to."""
    amounts = {
        "odd-sizes": any(size % draw.ranks for size in draw.sizes or ()),
        "three-batches": (draw.accumulation or 0) % 2,
        "sub-groups": "zero_optimization.sub_group_size" in draw.settings,
        "live-logits": any(isinstance(TRAITS[name].model, Llama) for name in draw.traits),
        "universal": {"grown", "reshaped"}.intersection(draw.traits),
        "export": "export-script" in draw.traits,
        "offload-states": "offload-some-states" in draw.traits,
    }
    return {*draw.traits, *(name for name, holds in amounts.items() if holds)}


def _is_triggered(defect: KnownDefect, names: set[str]) -> bool:
    """At any stage, but for one at which the same scenario is known to be without it."""
    for traits in _scenarios(defect):
        if (traits - CORE - {"tiny-buckets", "one-bucket"} or traits) <= names:
            twin = _ids().get(traits - _STAGES | names & _STAGES)
            if twin is None or defect.lists(twin):
                return True
    return False


@functools.cache
def _scenarios(defect: KnownDefect) -> list[frozenset[str]]:
    return [traits for traits, name in _ids().items() if defect.lists(name)]


@functools.cache
def _ids() -> dict[frozenset[str], str]:
    """Of the training family's scenarios, by their traits, where those are all that they have."""
    named = {name: list(_traits_in(name.removeprefix("training/"))) for name in built_in()}
    return {frozenset(traits): name for name, traits in named.items() if f"training/{'-'.join(traits)}" == name}


def _traits_in(variant: str) -> Iterator[str]:
    while name := max((one for one in TRAITS if f"{variant}-".startswith(f"{one}-")), key=len, default=""):
        yield name
        variant = variant[len(name) + 1 :]
