"""The built-in scenarios, by family."""

import functools
from pathlib import Path

from dsparity.catalogue import (
    autocast,
    autosp,
    compile,
    life,
    multimodal,
    offload,
    schedule,
    streams,
    training,
    ulysses,
    zero,
)
from dsparity.schemas.scenario import Scenario

#: Each is a module with `scenarios()`, and with `QUICK`, the ids that it gives the quick suite.
_MODULES = (zero, offload, autocast, training, life, streams, compile, ulysses, autosp, multimodal, schedule)
FAMILIES = tuple(module.__name__.rpartition(".")[2] for module in _MODULES)
#: The ids that `make coverage` has found to add nothing to the standard suite.
REDUNDANT = Path(__file__).with_name("redundant.txt")


@functools.cache
def built_in() -> dict[str, Scenario]:
    redundant = set(REDUNDANT.read_text().split())
    return {
        one.id: one.replace(quick=one.id in family.QUICK, redundant=one.id in redundant)
        for family in _MODULES
        for one in family.scenarios()
    }
