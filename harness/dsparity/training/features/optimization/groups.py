"""Parameter groups, and awkward ways to hand parameters and rates to an optimizer."""

from collections.abc import Iterator
from typing import Any

from dsparity.schemas.training import Optimizer
from dsparity.schemas.trait import awkward_option, loop_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature


def _groups(arguments: dict[str, Any]) -> list[dict[str, Any]]:
    if not isinstance((given := arguments["model_parameters"])[0], dict):
        arguments["model_parameters"] = [{"params": given}]
    return arguments["model_parameters"]


class AllGiven(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        given = arguments["model_parameters"]
        first = given[0]["params"] if isinstance(given[0], dict) else given
        first += [one for one in self.rank.parameters.values() if not one.requires_grad]


class FrozenInGroups(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        first, *others = (one for one in self.rank.parameters.values() if not one.requires_grad)
        _groups(arguments)[0]["params"].insert(0, first)
        _groups(arguments).append({"params": others})


class LeftOut(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        for name, parameter in self.rank.parameters.items():
            if not parameter.requires_grad:
                self.rank.left_out.add(name)
                parameter.requires_grad_()


class LazyParameters(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        """The engine runs through it only once it has replaced the model's layers."""
        arguments["model_parameters"] = (one for one in arguments["model"].parameters() if one.requires_grad)


class ReversedGroups(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        for group in _groups(arguments):
            group["params"].reverse()


class TensorRate(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        import torch

        for group in _groups(arguments):
            group["lr"] = torch.tensor(group.get("lr", self.training.optimizer.lr), dtype=torch.float64)
        self._given = [group["lr"] for group in _groups(arguments)]

    def evidence(self) -> Iterator[Claim]:
        """A captured graph, or the loop, reads the rate from the tensor that it gave."""
        if not self.training.resume and {"reloading", "rolled-back"}.isdisjoint(self.training.loop_options):
            rate = self.engine.optimizer.param_groups[0]["lr"]
            yield Claim.of("the rate is still the tensor that was given", rate is self._given[0], rate)


class EmptyGroup(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        _groups(arguments).append({"params": []})


class ThreeGroups(Expects):
    """Biases take no weight decay, and the last block learns at half the rate."""

    def tensor_optimizer(self, spec: Optimizer, name: str) -> Optimizer:
        if name.endswith("bias"):
            return spec.replace(weight_decay=0.0)
        return spec.replace(lr=spec.lr / 2) if ".5." in name else spec


class TinyGroup(Expects):
    """As CLIP's temperature has. On most ranks its partition is all padding."""

    def tensor_optimizer(self, spec: Optimizer, name: str) -> Optimizer:
        return spec.replace(lr=spec.lr * 2, weight_decay=0.0) if name == "oddities.shift" else spec


FEATURES = (
    Feature(
        awkward_option(
            "all-given",
            "frozen parameters among the others, as `model.parameters()` gives them",
            *(
                f"{context} all-given mostly-frozen"
                for context in ("stage0", "stage2 cpu-optimizer resume", "stage3 bf16")
            ),
            "stage2 all-given mostly-frozen muon",
            "stage1 bf16 frozen fp32-accumulation",
            needs="frozen|frozen-embedding|mostly-frozen",
        ),
        hooks=AllGiven,
    ),
    Feature(
        awkward_option(
            "frozen-in-groups",
            "frozen parameters given to the optimizer",
            "stage0 bf16 frozen",
            "stage2 frozen",
            "stage3 frozen",
            needs="frozen",
        ),
        hooks=FrozenInGroups,
    ),
    Feature(
        awkward_option(
            "left-out",
            "those layers only left out of the optimizer",
            "stage2 frozen export",
            "stage3 frozen",
            "stage3 frozen resume",
            needs="frozen",
            any_model=False,
        ),
        hooks=LeftOut,
    ),
    Feature(awkward_option("reversed-groups", "parameters given last to first", "stage2"), hooks=ReversedGroups),
    Feature(
        awkward_option(
            "tensor-rate",
            "a learning rate that is a tensor",
            *(f"stage2 {name}" for name in ("warmup", "warmup-cosine", "one-cycle", "range-test")),
            "stage3",
            axis="optimizer",
        ),
        hooks=TensorRate,
    ),
    Feature(awkward_option("empty-group", "a parameter group with nothing in it", "stage2"), hooks=EmptyGroup),
    Feature(
        awkward_option(
            "tiny-group",
            "that parameter in a group of its own",
            *(f"{place} groups one-element" for place in ("stage1", "stage2 bf16 cpu-optimizer", "stage3")),
            *(f"stage{n} groups one-element tiny-group {more}" for n in (2, 3) for more in ("universal", "export")),
            needs="groups one-element",
            any_model=False,
        ),
        expects=TinyGroup,
    ),
    Feature(
        loop_option("groups", "three parameter groups", tried_with=("stage2", "stage3"), any_model=False),
        expects=ThreeGroups,
    ),
    Feature(
        awkward_option(
            "lazy-parameters",
            "parameters given as a generator",
            *("stage2 deepspeed-adam autoep", "stage3 deepspeed-adam autoep", "stage1 deepspeed-adam autotp"),
            needs="deepspeed-adam",
        ),
        hooks=LazyParameters,
    ),
)
