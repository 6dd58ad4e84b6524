"""A learning-rate schedule: from DeepSpeed's config, passed in, or set by the loop."""

from dataclasses import replace
from typing import Any

from dsparity.parity.expectations import Batch
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.training import Optimizer, Training
from dsparity.schemas.trait import AWKWARD, Trait, awkward_option
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.optimization import rates
from dsparity.training.features.spec import Feature

_LINEAR = {"name": "linear", "warmup_num_steps": 0, "total_num_steps": 20_000_000}
_CYCLE = {"cycle_min_lr": 1e-3, "cycle_max_lr": 4e-3, "cycle_first_step_size": 4}


def _trait(name: str, kind: str, **params: Any) -> Trait:
    change = {"schedule": {"type": kind, "params": params}}
    return Trait(name, f"the {kind} schedule", change, "schedule", tried_with=("stage2",))


class PassedInScheduler(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        assert self.training.schedule is not None
        arguments["lr_scheduler"] = rates.builder(self.training.schedule)


class SchedulerObject(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        arguments["lr_scheduler"] = arguments["lr_scheduler"](arguments["optimizer"])


class OverruledSchedule(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        arguments["config"]["scheduler"] = {"type": "WarmupLR", "params": {"warmup_max_lr": 0.1}}


class ScheduledRates(Expects):
    def step_optimizer(self, spec: Optimizer, done: int, name: str = "") -> Optimizer:
        assert self.training.schedule is not None
        moved = rates.at_step(spec, self.training.schedule, done)
        # The scheduler asks the whole optimizer, though a part of it may step this tensor.
        whole = self.training.optimizer
        return moved if spec.rule == whole.rule or algorithm_of(whole).declares_betas else spec.replace(lr=moved.lr)


class RatesByHand(Hooks):
    def before_step(self, batch: Batch) -> None:
        done = self.engine.global_steps - self.engine.skipped_steps - self.rank.leapt
        for group in self.engine.optimizer.param_groups:
            group["lr"] = group.setdefault("first_lr", group["lr"]) / (1 + done)


class FallingRates(Expects):
    def step_optimizer(self, spec: Optimizer, done: int, name: str = "") -> Optimizer:
        return spec.replace(lr=spec.lr / (1 + done))


def _is_passed_in(training: Training) -> bool:
    schedule = training.schedule
    return schedule is not None and schedule.type in ("StepLR", "transformers") and not schedule.in_config


def _config(training: Training, ranks: int) -> dict[str, Any]:
    assert training.schedule is not None
    return {} if _is_passed_in(training) else {"scheduler": training.schedule.model_dump(include={"type", "params"})}


FEATURES = (
    Feature(
        when=lambda training: training.schedule is not None,
        related=(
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
                    _trait(
                        "all-warmup", "WarmupCosineLR", warmup_min_ratio=0.25, warmup_num_steps=3, total_num_steps=3
                    ),
                )
            ),
            Trait(
                "trainers-schedule",
                "the Trainer's own linear schedule",
                {"schedule": {"type": "transformers", "params": _LINEAR}},
                "schedule",
                tried_with=("stage2",),
                excluded=AWKWARD,
            ),
            replace(
                _trait("cosine-annealing", "CosineAnnealingLR", T_max=6),
                excluded="it is one of many",
                tried_with=("stage0", "stage2"),
            ),
        ),
        expects=ScheduledRates,
        config=_config,
    ),
    Feature(when=_is_passed_in, hooks=PassedInScheduler),
    Feature(
        awkward_option(
            "scheduler-object",
            "built before the engine",
            *("stage0 groups step-lr", "stage2 groups step-lr resume", "stage3 groups step-lr resume sub-groups"),
            "stage1 bf16 step-lr fp32-accumulation",
            "stage2 fp16 overflow step-lr",
            "stage2 step-lr empty-group",
            "stage2 trainers-schedule empty-group",
            needs="step-lr|trainers-schedule",
            axis="passed-in",
        ),
        hooks=SchedulerObject,
    ),
    Feature(
        awkward_option(
            "overruled-schedule", "given in place of the config's", "stage2 step-lr", needs="step-lr", axis="passed-in"
        ),
        hooks=OverruledSchedule,
    ),
    Feature(
        awkward_option(
            "rates-by-hand", "a learning rate that the loop sets", "stage2", "stage3 sub-groups", axis="schedule"
        ),
        hooks=RatesByHand,
        expects=FallingRates,
    ),
)
