"""Whether one DeepSpeed is slower than another, from launches in which they stepped in turn.

A launch gives one sample: the trimmed mean of the logarithms of the head's step time over the base's. The estimate is
the trimmed mean of the samples. So a slowdown that hits fewer than a fifth of the steps may be missed.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from dsparity.runner.interleaving import StepTimes
from dsparity.schemas.base import Data

Outcome = Literal["slower", "faster", "same", "inconclusive"]

#: A smaller factor is never reported.
SMALLEST_CHANGE = 1.10
#: Times are the same only once a slowdown by this factor has been ruled out.
RULED_OUT = 1.20
#: No change is reported on fewer launches, and none is pursued for more.
FEWEST_LAUNCHES, MOST_LAUNCHES = 4, 16
#: For all the scenarios of a comparison together, at each look.
FALSE_ALARM_CHANCE = 0.02

#: A gain is worth less trouble than a loss.
_MOST_LAUNCHES_IF_FASTER = 6
#: An interval's half-width, in standard errors.
_ERRORS = 2.5
#: What sets one launch apart from the next, however many steps it takes: where its memory and threads happen to lie.
_LAUNCH_SPREAD = 0.03
_TRIMMED_SHARE = 0.2


class Timing(Data):
    """Head's step time over base's, with an interval around it."""

    scenario: str
    outcome: Outcome
    #: None where no launch succeeded.
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    launches: int
    reason: str


def judge(scenario: str, launches: Sequence[StepTimes], *, among: int = 1, fewest: int = 1) -> Timing | None:
    """None asks for another launch.

    `among` is the number of scenarios that share the chance of a false alarm. `fewest` launches can show sameness.
    """
    from scipy import stats  # slow to import, and `--help` does without it

    count = len(launches)
    # A launch is one sample, since its steps share whatever luck it had.
    each = [_trimmed([math.log(head / base) for base, head in zip(*turns, strict=True)]) for turns in launches]
    shift, between, kept = _trimmed([mean for mean, _, _ in each])
    within = statistics.median(error for _, error, _ in each)
    error = max(between, math.hypot(within, _LAUNCH_SPREAD) / math.sqrt(count))

    notable = abs(shift) > math.log(SMALLEST_CHANGE)
    no_slower = shift <= math.log(SMALLEST_CHANGE) and shift + _ERRORS * error < math.log(RULED_OUT)
    outcome: Outcome
    if notable and count >= FEWEST_LAUNCHES and stats.t.sf(abs(shift) / error, kept - 1) < FALSE_ALARM_CHANCE / among:
        outcome = "slower" if shift > 0 else "faster"
    elif no_slower and count >= (_MOST_LAUNCHES_IF_FASTER if notable else fewest):
        outcome = "same"
    elif count >= MOST_LAUNCHES:
        outcome = "inconclusive"
    else:
        return None
    ratio, low, high = (math.exp(shift + errors * error) for errors in (0, -_ERRORS, _ERRORS))
    reason = f"{ratio:.2f} times the step time ({low:.2f} to {high:.2f} over {count} launch{'es' if count > 1 else ''})"
    return Timing(scenario=scenario, outcome=outcome, ratio=ratio, low=low, high=high, launches=count, reason=reason)


def _trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """The trimmed mean, its standard error by Tukey and McLaughlin, and how many values it rests on."""
    count, cut = len(values), int(_TRIMMED_SHARE * len(values))
    kept = sorted(values)[cut : count - cut]
    if len(kept) < 2:
        return kept[0], 0.0, 1
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = math.sqrt(statistics.variance(winsorized) * (count - 1) / (len(kept) * (len(kept) - 1)))
    return statistics.fmean(kept), error, len(kept)
