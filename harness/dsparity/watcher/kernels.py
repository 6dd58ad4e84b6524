"""What DeepSpeed's own optimizer kernels should make of a sample of weights, in float64."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
#: The weights, and each state by its key. A state that is not there yet is zero.
State = Mapping[str, Values]
WEIGHT = "weight"


def adam(before: State, gradient: Values, group: Mapping[str, Any], count: int, decoupled: bool) -> State:
    """`count` is the number of this step."""
    weight, (first, second), rate, decay = before[WEIGHT], group["betas"], group["lr"], group["weight_decay"]
    gradient = gradient if decoupled else gradient + decay * weight
    mean = first * before.get("exp_avg", 0.0) + (1 - first) * gradient
    square = second * before.get("exp_avg_sq", 0.0) + (1 - second) * gradient**2
    biases = (1 - first**count, 1 - second**count) if group.get("bias_correction", True) else (1.0, 1.0)
    direction = mean / biases[0] / (np.sqrt(square / biases[1]) + group["eps"])
    moved = weight - rate * (direction + (decay * weight if decoupled else 0.0))
    return {WEIGHT: moved, "exp_avg": mean, "exp_avg_sq": square}


def lion(before: State, gradient: Values, group: Mapping[str, Any], roundoff: float) -> State:
    """A weight is NaN where rounding decides the sign."""
    weight, (first, second), mean = before[WEIGHT], group["betas"], before.get("exp_avg", 0.0)
    blend = first * mean + (1 - first) * gradient
    sign = np.where(np.abs(blend) > 16 * roundoff * (np.abs(mean) + np.abs(gradient)) + 1e-30, np.sign(blend), np.nan)
    moved = weight - group["lr"] * (sign + group["weight_decay"] * weight)
    return {WEIGHT: moved, "exp_avg": second * mean + (1 - second) * gradient}
