"""Other forms in which `initialize` takes an optimizer and a scheduler."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dsparity.schemas.errors import UsageError
from dsparity.schemas.training import Training
from dsparity.schemas.trait import OFFLOADED, awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Feature


class _OfTheScriptsOptimizer(Feature):
    def __init__(self, training: Training) -> None:
        super().__init__(training)
        if training.optimizer.source != "torch":
            raise UsageError(f"{self.option} needs an optimizer that the script passes in")


class SchedulerObject(_OfTheScriptsOptimizer):
    option = "scheduler-object"
    traits = awkward_option(
        option,
        "built before the engine",
        *("stage0 groups step-lr", "stage2 groups step-lr resume", "stage3 groups step-lr resume sub-groups"),
        "stage1 bf16 step-lr fp32-accumulation",
        "stage2 fp16 overflow step-lr",
        "stage2 step-lr empty-group",
        needs="step-lr",
        axis="passed-in",
    )

    def initialize(self, arguments: dict[str, Any]) -> None:
        arguments["lr_scheduler"] = arguments["lr_scheduler"](arguments["optimizer"])


class OptimizerFunction(_OfTheScriptsOptimizer):
    option = "optimizer-function"
    traits = awkward_option(
        option, "an optimizer that a function gives", "stage0", f"{OFFLOADED} groups", "stage3", axis="passed-in"
    )

    def initialize(self, arguments: dict[str, Any]) -> None:
        built, given = arguments["optimizer"], arguments["model_parameters"]
        self._calls: list[bool] = []

        def build(parameters: Any) -> Any:
            self._calls.append([*map(id, parameters)] == [*map(id, given)])
            return built

        arguments["optimizer"] = build

    def proofs(self) -> Iterator[Claim]:
        yield Claim.of("the function is called once, with `model_parameters`", self._calls == [True], self._calls)
