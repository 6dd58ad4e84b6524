"""A scenario with further traits, under an id that names them."""

from collections.abc import Collection

from dsparity.catalogue.draws import Draw
from dsparity.catalogue.traits import TRAITS, compose, ordered
from dsparity.schemas.errors import UsageError
from dsparity.schemas.scenario import Scenario

#: In an id, these come before the further traits, and between them.
WITH, AND = "--with-", "--"


def is_of_traits(scenario: Scenario) -> bool:
    """Whether its traits say all that there is to its training."""
    is_plain = bool(scenario.traits) and not (scenario.refusal or scenario.caveat)
    return is_plain and compose(" ".join(scenario.traits)) == scenario.workload


def parts(scenario_id: str) -> tuple[str, list[str]]:
    """The id of the scenario that is crossed, and the further traits."""
    own, _, traits = scenario_id.partition(WITH)
    return own, traits.split(AND) if traits else []


def draw_of(scenario: Scenario, names: Collection[str]) -> Draw:
    """Each of the names takes the place of a default on its axis, such as `fp32`."""
    axes = {TRAITS[name].axis for name in names}
    kept = (name for name in scenario.traits if TRAITS[name].change or TRAITS[name].axis not in axes)
    return Draw(traits=tuple(ordered((*kept, *names))), ranks=scenario.ranks or 2)


def crossed(scenario: Scenario, names: Collection[str]) -> Scenario | None:
    """None if they do not fit together."""
    if not (is_of_traits(scenario) and names and set(names) <= TRAITS.keys()):
        return None
    try:
        found = draw_of(scenario, names).scenario(f"{scenario.id}{WITH}{AND.join(ordered(names))}")
    except UsageError:
        return None
    return found.replace(ranks=scenario.ranks, gpu_branches=found.gpu_branches or scenario.gpu_branches)
