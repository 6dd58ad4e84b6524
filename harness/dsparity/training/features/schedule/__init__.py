"""A learning-rate schedule: from DeepSpeed's config, or passed in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.training import Optimizer, Training
from dsparity.schemas.trait import AWKWARD, Trait
from dsparity.training.features.feature import Drop, Feature
from dsparity.training.features.schedule import rates

_CYCLE = {"cycle_min_lr": 1e-3, "cycle_max_lr": 4e-3, "cycle_first_step_size": 4}


def _trait(name: str, kind: str, **params: Any) -> Trait:
    change = {"schedule": {"type": kind, "params": params}}
    return Trait(name, f"the {kind} schedule", change, "schedule", tried_with=("stage2",))


class Scheduling(Feature):
    traits = (
        _trait("warmup", "WarmupLR", warmup_min_lr=5e-4, warmup_max_lr=3e-3, warmup_num_steps=3),
        _trait(
            "warmup-decay",
            "WarmupDecayLR",
            warmup_max_lr=3e-3,
            warmup_num_steps=2,
            warmup_type="linear",
            total_num_steps=40,
        ),
        _trait("warmup-cosine", "WarmupCosineLR", warmup_min_ratio=0.25, warmup_num_steps=2, total_num_steps=8),
        _trait("one-cycle", "OneCycle", cycle_min_lr=1e-3, cycle_max_lr=4e-3, cycle_first_step_size=3),
        _trait("range-test", "LRRangeTest", lr_range_test_min_lr=1e-3, lr_range_test_step_size=2),
        _trait("step-lr", "StepLR", step_size=2, gamma=0.5),
        *(
            replace(trait, excluded=AWKWARD, tried_with=("stage2 groups",))
            for trait in (
                _trait("inherited-warmup", "WarmupLR", warmup_min_lr=5e-4, warmup_num_steps=3),
                _trait("spent-decay", "WarmupDecayLR", warmup_max_lr=3e-3, warmup_num_steps=2, total_num_steps=7),
                _trait("stair-cycle", "OneCycle", **_CYCLE, cycle_first_stair_count=2),
                _trait("all-warmup", "WarmupCosineLR", warmup_min_ratio=0.25, warmup_num_steps=3, total_num_steps=3),
            )
        ),
        replace(
            _trait("cosine-annealing", "CosineAnnealingLR", T_max=6),
            excluded="it is one of many",
            tried_with=("stage0", "stage2"),
        ),
    )

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        assert training.schedule is not None
        self._schedule = training.schedule
        self._passed_in = self._schedule.type in ("StepLR", "transformers") and not self._schedule.in_config

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.schedule is not None

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        if not self._passed_in:
            config["scheduler"] = self._schedule.model_dump(include={"type", "params"})

    def drops(self) -> Iterator[Drop]:
        yield "the learning-rate schedule", {"schedule": None}

    def initialize(self, arguments: dict[str, Any]) -> None:
        if self._passed_in:
            arguments["lr_scheduler"] = rates.builder(self._schedule)

    def step_optimizer(self, spec: Optimizer, done: int, name: str = "") -> Optimizer:
        moved = rates.at_step(spec, self._schedule, done)
        # The scheduler asks the whole optimizer, though a part of it may step this tensor.
        whole = self.training.optimizer
        return moved if spec.rule == whole.rule or algorithm_of(whole).declares_betas else spec.replace(lr=moved.lr)
