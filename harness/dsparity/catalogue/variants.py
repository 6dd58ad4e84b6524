"""Scenarios that differ from another in one respect, and are named after it."""

from collections.abc import Iterator
from typing import Any

from dsparity.schemas.scenario import Scenario


def variant(base: Scenario, suffix: str, about: str, **fields: Any) -> Scenario:
    """`fields` are those of its workload that differ."""
    workload = base.workload.replace(**fields)
    return base.replace(id=f"{base.id}-{suffix}", description=f"{base.description}, {about}", workload=workload)


def on_ranks(base: Scenario, *counts: int) -> Iterator[Scenario]:
    for count in counts:
        noun = "rank" if count == 1 else "ranks"
        yield variant(base, f"{count}{noun}", f"on {count} {noun}").replace(ranks=count)
