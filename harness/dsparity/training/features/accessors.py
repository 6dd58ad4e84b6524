"""DeepSpeed's accessors, with which a loop reads and writes whole gradients, weights and moments."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.trait import EVERYWHERE, KNOWN_DEFECT, RECENT, ZERO, Trait, awkward_option, loop_option
from dsparity.training.features.feature import Feature
from dsparity.training.features.loss_scaling import LossScaling
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.replay import Batch
    from dsparity.parity.snapshot import RankView

#: The tensors that are touched, and what `edit-gradients` multiplies each one's gradient by.
_FACTORS = {"blocks.0.up.weight": 2.0, "blocks.5.down.weight": -0.5}
_PLACES = ("stage1 cpu-optimizer", "stage2", "stage2 cpu-optimizer", "stage3", "stage3 cpu-optimizer")
_CLIPPED = tuple(f"{place} clipping" for place in _PLACES)
_UNMANAGED = tuple(f"{place} accumulation unmanaged-accumulation" for place in _PLACES)
_MUON = tuple(f"stage{stage} read-gradients muon" for stage in range(4))


class RewriteWeights(Feature):
    option = "rewrite-weights"
    traits = (
        loop_option(
            option,
            "weights and moments read and written back",
            needs=ZERO,
            tried_with=("stage2 groups", "stage2 rewrite-weights resume", "stage3 odd-sizes"),
            any_model=False,
        ),
    )
    clashes: ClassVar = dict.fromkeys(
        ("stage1|stage2 groups rewrite-weights", "round-robin rewrite-weights"), KNOWN_DEFECT
    )
    needs_zero = True

    def before_step(self, batch: Batch) -> None:
        from deepspeed import utils

        from dsparity.capture import engine_state

        for name in _FACTORS if engine_state.has_stepped(self.rank.engine) else ():
            parameter = self.rank.parameters[name]
            utils.safe_set_full_fp32_param(parameter, utils.safe_get_full_fp32_param(parameter))
            for key in algorithm_of(self.training.optimizer).moments:
                utils.safe_set_full_optimizer_state(parameter, utils.safe_get_full_optimizer_state(parameter, key), key)


class ReadGradients(Feature):
    option = "read-gradients"
    traits = (
        loop_option(
            option,
            "gradients and their norm read",
            tried_with=(*EVERYWHERE, "stage2 read-gradients round-robin", *_UNMANAGED, *_MUON),
            any_model=False,
        ),
    )
    clashes: ClassVar = {"round-robin read-gradients": KNOWN_DEFECT}

    def start(self) -> None:
        self._read: dict[str, Tensor] = {}

    def before_update(self) -> None:
        from deepspeed import utils

        from dsparity.capture import engine_state
        from dsparity.parity import snapshot

        for name in _FACTORS:
            gradient = snapshot.copy(utils.safe_get_full_grad(self.rank.parameters[name])).float()
            # It comes still loss-scaled.
            scale = engine_state.loss_scale(self.rank.engine) if LossScaling.is_on(self.training) else None
            self._read[name] = gradient / (scale or 1)

    def report(self, view: RankView) -> None:
        from dsparity.capture import engine_state

        view.gradients = self._read
        view.gradient_norm = engine_state.gradient_norm(self.rank.engine) if view.losses else None


class EditGradients(Feature):
    option = "edit-gradients"
    traits: ClassVar[tuple[Trait, ...]] = (
        loop_option(
            option,
            "gradients edited",
            axis="edit-gradients",
            excluded=RECENT,
            tried_with=(*EVERYWHERE, "stage2 bf16", "stage3 fp16", "stage3 odd-sizes", *_CLIPPED),
            any_model=False,
        ),
    )

    def require(self, tree: Tree) -> None:
        marks.require_name(tree, "utils/__init__.py", "safe_set_full_grad")

    def before_update(self) -> None:
        from deepspeed import utils

        for name, factor in _FACTORS.items():
            parameter = self.rank.parameters[name]
            utils.safe_set_full_grad(parameter, utils.safe_get_full_grad(parameter) * factor)

    def edited_gradients(self, gradients: dict[str, Tensor]) -> dict[str, Tensor]:
        return gradients | {name: gradients[name] * factor for name, factor in _FACTORS.items()}


class EditShards(EditGradients):
    """Each rank edits its own part of the gradients, and writes its part of the weights and moments back."""

    option = "edit-shards"
    traits = awkward_option(
        option,
        "each rank's part of the gradients edited",
        "stage3 odd-sizes",
        "stage3 bf16 cpu-optimizer",
        "stage3 cpu-optimizer clipping",
        axis="edit-gradients",
        needs="stage3",
        any_model=False,
    )

    def require(self, tree: Tree) -> None:
        marks.require_name(tree, "utils/__init__.py", "safe_set_local_grad")

    def before_update(self) -> None:
        from deepspeed import utils

        from dsparity.capture import engine_state

        for name, factor in _FACTORS.items():
            one = self.rank.parameters[name]
            utils.safe_set_local_grad(one, utils.safe_get_local_grad(one) * factor)
            utils.safe_set_local_fp32_param(one, utils.safe_get_local_fp32_param(one))
            for key in (
                algorithm_of(self.training.optimizer).moments if engine_state.has_stepped(self.rank.engine) else ()
            ):
                utils.safe_set_local_optimizer_state(one, utils.safe_get_local_optimizer_state(one, key), key)


class EditTogether(EditGradients):
    option = "edit-together"
    traits = awkward_option(
        option,
        "gradients edited in one call",
        "stage2",
        "stage3 odd-sizes",
        "stage3 bf16 cpu-optimizer",
        "stage3 cpu-optimizer clipping",
        axis="edit-gradients",
        any_model=False,
    )

    def require(self, tree: Tree) -> None:
        marks.require_name(tree, "utils/__init__.py", "safe_update_full_grad_vectorized")

    def before_update(self) -> None:
        from deepspeed import utils

        factors = {self.rank.parameters[name]: factor for name, factor in _FACTORS.items()}
        utils.safe_update_full_grad_vectorized(list(factors), lambda gradient, one: gradient * factors[one])
