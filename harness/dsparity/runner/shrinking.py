"""The one shrinker: takes parts away from a failing value for as long as it still fails."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Value = TypeVar("Value")


def shrink(
    value: Value, smaller: Callable[[Value], Iterable[tuple[str, Value | None]]], fails: Callable[[str, Value], bool]
) -> Value:
    """`smaller` names each thing that might go, with what is left without it: None where nothing can be.

    One that has proved to be needed is not tried again.
    """
    needed: set[str] = set()
    while step := next(((name, rest) for name, rest in smaller(value) if rest and name not in needed), None):
        if fails(*step):
            value = step[1]
        else:
            needed.add(step[0])
    return value
