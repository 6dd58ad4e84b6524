"""The steps of a judged run: its first ones, and after a leap a few at a count that only a long run reaches."""

from collections.abc import Iterable

from dsparity.schemas.base import Data

#: Past stage 3's trace, the timers' start and DeepCompile's second compilation, which comes at the sixth step.
EARLY_STEPS = 8
#: A multiple of 9, 2,048 and 10,000, so that periods end here. Optimizers count in fp32, which still holds it exactly.
LATE_STEP = 11_520_000
#: DeepSpeed asks for the count both before and after raising it, and one more step shows what was left behind.
LATE_STEPS = 3


class Course(Data):
    """How many steps are judged before the leap, and how many after it."""

    early: int
    late: int

    @property
    def length(self) -> int:
        return self.early + self.late


def spans(numbers: Iterable[int]) -> tuple[tuple[int, int], ...]:
    """The first and the last of each unbroken run of rising numbers."""
    found: list[tuple[int, int]] = []
    for number in numbers:
        first = found.pop()[0] if found and found[-1][1] == number - 1 else number
        found.append((first, number))
    return tuple(found)
