"""Awkward ways to hand parameters and rates to an optimizer. None of them may change the training."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.training import Optimizer
from dsparity.schemas.trait import awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Feature

if TYPE_CHECKING:
    from dsparity.parity.replay import Batch


def _groups(arguments: dict[str, Any]) -> list[dict[str, Any]]:
    if not isinstance((given := arguments["model_parameters"])[0], dict):
        arguments["model_parameters"] = [{"params": given}]
    return arguments["model_parameters"]


class EmptyGroup(Feature):
    option = "empty-group"
    traits = awkward_option(option, "a parameter group with nothing in it", "stage2")

    def initialize(self, arguments: dict[str, Any]) -> None:
        _groups(arguments).append({"params": []})


class FrozenInGroups(Feature):
    option = "frozen-in-groups"
    traits = awkward_option(
        option,
        "frozen parameters given to the optimizer",
        "stage0 bf16 frozen",
        "stage2 frozen",
        "stage3 frozen",
        needs="frozen",
    )

    def initialize(self, arguments: dict[str, Any]) -> None:
        first, *others = (one for one in self.rank.parameters.values() if not one.requires_grad)
        _groups(arguments)[0]["params"].insert(0, first)
        _groups(arguments).append({"params": others})


class AllGiven(Feature):
    option = "all-given"
    traits = awkward_option(
        option,
        "frozen parameters among the others, as `model.parameters()` gives them",
        *(f"{context} all-given mostly-frozen" for context in ("stage0", "stage2 cpu-optimizer resume", "stage3 bf16")),
        "stage2 all-given mostly-frozen muon",
        "stage1 bf16 frozen fp32-accumulation",
        needs="frozen|frozen-embedding|mostly-frozen",
    )

    def initialize(self, arguments: dict[str, Any]) -> None:
        given = arguments["model_parameters"]
        first = given[0]["params"] if isinstance(given[0], dict) else given
        first += [one for one in self.rank.parameters.values() if not one.requires_grad]


class ReversedGroups(Feature):
    option = "reversed-groups"
    traits = awkward_option(option, "parameters given last to first", "stage2")

    def initialize(self, arguments: dict[str, Any]) -> None:
        for group in _groups(arguments):
            group["params"].reverse()


class TensorRate(Feature):
    option = "tensor-rate"
    traits = awkward_option(
        option,
        "a learning rate that is a tensor",
        *(f"stage2 {name}" for name in ("warmup", "warmup-cosine", "one-cycle", "range-test")),
        "stage3",
        axis="optimizer",
    )

    def initialize(self, arguments: dict[str, Any]) -> None:
        import torch

        for group in _groups(arguments):
            group["lr"] = torch.tensor(group.get("lr", self.training.optimizer.lr), dtype=torch.float64)
        self._given = [group["lr"] for group in _groups(arguments)]

    def proofs(self) -> Iterator[Claim]:
        """A captured graph, or the loop, reads the rate from the tensor that it gave."""
        if not self.training.resume and {"reloading", "rolled-back"}.isdisjoint(self.training.loop_options):
            rate = self.rank.engine.optimizer.param_groups[0]["lr"]
            yield Claim.of("the rate is still the tensor that was given", rate is self._given[0], rate)


class RatesByHand(Feature):
    option = "rates-by-hand"
    traits = awkward_option(
        option, "a learning rate that the loop sets", "stage2", "stage3 sub-groups", axis="schedule"
    )

    def before_step(self, batch: Batch) -> None:
        done = self.rank.engine.global_steps - self.rank.engine.skipped_steps - self.rank.leapt
        for group in self.rank.engine.optimizer.param_groups:
            group["lr"] = group.setdefault("first_lr", group["lr"]) / (1 + done)

    def step_optimizer(self, spec: Optimizer, done: int, name: str = "") -> Optimizer:
        return spec.replace(lr=spec.lr / (1 + done))
