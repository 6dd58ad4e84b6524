"""ZenFlow's documented rule in plain PyTorch, for one tensor.

A matrix's most important columns, and all of a vector, take a step of AdamW at every step. The other columns take one
at the end of each interval, from the mean of its gradients. With `overlap_step` that lands one or two intervals late.

Where the documents are silent this is as DeepSpeed has it. Every gradient is divided by the interval, and bias is
corrected by the count of all steps. The important columns' moments start anew at each choice. With `overlap_step` the
others have two sets of moments, which take turns.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dsparity.parity.optimizers.algorithm import Shadow
from dsparity.schemas.training import Optimizer


class _AdamW:
    def __init__(self) -> None:
        self._first: Any = 0.0
        self._second: Any = 0.0

    def update(self, spec: Optimizer, count: int, weight: Tensor, gradient: Tensor) -> Tensor:
        fast, slow = spec.betas
        self._first = fast * self._first + (1 - fast) * gradient
        self._second = slow * self._second + (1 - slow) * gradient.square()
        direction = self._first / (1 - fast**count) / ((self._second / (1 - slow**count)).sqrt() + spec.eps)
        return -spec.lr * (direction + spec.weight_decay * weight)


class Columns(Shadow):
    def __init__(self, section: Mapping[str, Any], ranks: int) -> None:
        self._section, self._ranks, self._done = section, ranks, 0
        self._rest = [_AdamW() for _ in range(1 + section.get("overlap_step", False))]
        self._gathered: Any = 0.0
        self._late: list[Tensor] = []

    def update(self, spec: Optimizer, weight: Tensor, gradient: Tensor, seen: Tensor) -> Tensor:
        interval, warm_up = self._section["update_interval"], self._section.get("full_warm_up_rounds", 0)
        before, gradient, self.objection = self._done, gradient.to(weight) / interval, None
        self._done, self._gathered = before + 1, self._gathered + gradient
        if self._done <= warm_up:
            return self._on_the_cpu(spec, weight)
        if before == warm_up or before % self._section.get("select_interval", self._done) == 0:
            self._important, self._chosen = _AdamW(), self._choice(gradient, seen)
        rest = torch.zeros_like(weight)
        if (self._done - warm_up) % interval == 0:
            self._late.append(self._on_the_cpu(spec, weight))
            overlaps = len(self._rest) > 1
            if not overlaps or len(self._late) > 2 or (seen * ~self._chosen).any():
                due = len(self._late) - overlaps
                rest, self._late = sum(self._late[:due], rest), self._late[due:]
        return self._important.update(spec, self._done - warm_up, weight, gradient).where(self._chosen, rest)

    def _on_the_cpu(self, spec: Optimizer, weight: Tensor) -> Tensor:
        gradient, self._gathered = self._gathered, 0.0
        self._rest.reverse()
        return self._rest[0].update(spec, self._done, sum(self._late, weight), gradient)

    def _choice(self, gradient: Tensor, seen: Tensor) -> Tensor:
        """The run's own, since each rank chooses among its columns, and none chooses one that two ranks share."""
        if gradient.dim() != 2:
            return torch.ones_like(gradient, dtype=torch.bool)
        chosen, importance = seen.any(0), gradient.abs().sum(0)
        count, share = int(chosen.sum()), self._section["topk_ratio"] * len(chosen)
        if abs(count - share) > self._ranks:
            self.objection = f"moves {count} of {len(chosen)} columns, where `topk_ratio` asks for {share:.0f}"
        elif not chosen[importance.topk(self._ranks).indices].any():
            self.objection = "passes over the most important columns"
        return chosen
