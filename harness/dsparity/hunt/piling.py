"""Where more scenarios reach a change than there is time for, the habits of many are tried in one training.

Most of a small scenario's time goes to its processes, so nine habits of a model or a loop cost little more than one.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from dsparity.analysis.picking import Picks
from dsparity.catalogue import crossings
from dsparity.catalogue.families import built_in
from dsparity.hunt import drawing
from dsparity.schemas.scenario import Scenario
from dsparity.training.features.registry import FEATURES

#: Gives a scenario with further traits, or None if they are not to be tried together.
Cross = Callable[[list[str]], Scenario | None]

_FEWEST, _MOST_ADDED = 3, 12
#: Those that leave DeepSpeed's config as it is, since a setting may turn off the code that another scenario is for.
_HABITS = {
    trait.name
    for feature in FEATURES
    for trait in feature.traits
    if not feature.config
    and trait.change.keys() <= {"model", "loop_options", "resume"}
    and trait.change.get("model", {}).keys() <= {"options"}
    and not (trait.model or trait.ranks or trait.gpu_branches)
} - {*drawing.NEVER, "mostly-frozen"}  # which would leave the others' layers without gradients


def piles(picks: Picks, crossing: Callable[[Scenario], Cross | None]) -> Iterator[Scenario]:
    """Next is always the setting whose scenarios together are likeliest to show the change."""
    used = set[str]()
    while not picks.has_time_for_all():
        alike, chances = defaultdict[Hashable, list[str]](list), picks.chances
        for name in chances:
            if name not in used and (setting := _setting(name)) and picks.has_time_for(name):
                alike[setting].append(name)
        groups = [names for names in alike.values() if len(names) >= _FEWEST]
        if not groups:
            return
        names = max(groups, key=lambda names: sum(chances[name] for name in names[:_MOST_ADDED]))
        first, *others = (built_in()[name] for name in names)
        used.add(first.id)
        if (cross := crossing(first)) and (pile := _piled(first, others, cross)):
            used.update(inside(pile.id))
            yield pile


def inside(row_id: str) -> list[str]:
    """The scenarios of which a crossing has the setting and every habit."""
    own, added = crossings.parts(row_id)
    if not (setting := _setting(own)) or not _HABITS.issuperset(added):
        return []
    traits = {*built_in()[own].traits, *added}
    return [name for name, one in built_in().items() if traits.issuperset(one.traits) and _setting(name) == setting]


def _piled(first: Scenario, others: list[Scenario], cross: Cross) -> Scenario | None:
    added, pile = list[str](), None
    for other in others:
        more = [name for name in other.traits if name not in (*first.traits, *added)]
        if more and len(added) + len(more) <= _MOST_ADDED and (larger := cross([*added, *more])):
            added, pile = [*added, *more], larger
    return pile


@functools.cache
def _setting(name: str) -> Hashable:
    """All that a scenario has but its habits. None if it is not made of traits."""
    if (one := built_in().get(name)) is None or not crossings.is_of_traits(one):
        return None
    return frozenset(one.traits) - _HABITS, one.ranks, one.gpu_branches
