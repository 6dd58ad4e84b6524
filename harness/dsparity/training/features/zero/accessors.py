"""DeepSpeed's accessors, with which a loop reads and writes whole gradients, weights and moments."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsparity.parity.expectations import Batch
from dsparity.schemas.trait import EVERYWHERE, KNOWN_DEFECT, RECENT, ZERO, Trait, awkward_option, loop_option
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature, needs_name

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.snapshot import RankView

#: The tensors that are touched, and what `edit-gradients` multiplies each one's gradient by.
_FACTORS = {"blocks.0.up.weight": 2.0, "blocks.5.down.weight": -0.5}
_PLACES = ("stage1 cpu-optimizer", "stage2", "stage2 cpu-optimizer", "stage3", "stage3 cpu-optimizer")
_CLIPPED = tuple(f"{place} clipping" for place in _PLACES)
_UNMANAGED = tuple(f"{place} accumulation unmanaged-accumulation" for place in _PLACES)
_MUON = tuple(f"stage{stage} read-gradients muon" for stage in range(4))


class RewriteWeights(Hooks):
    def before_step(self, batch: Batch) -> None:
        from deepspeed import utils

        from dsparity.capture import engine_state

        for name in _FACTORS if engine_state.has_stepped(self.engine) else ():
            parameter = self.rank.parameters[name]
            utils.safe_set_full_fp32_param(parameter, utils.safe_get_full_fp32_param(parameter))
            for key in self.rank.moments:
                utils.safe_set_full_optimizer_state(parameter, utils.safe_get_full_optimizer_state(parameter, key), key)


class ReadGradients(Hooks):
    def start(self) -> None:
        self._read: dict[str, Tensor] = {}

    def before_update(self) -> None:
        from deepspeed import utils

        from dsparity.capture import engine_state

        for name in _FACTORS:
            gradient = utils.safe_get_full_grad(self.rank.parameters[name]).detach().cpu().float()
            # It comes still loss-scaled.
            scale = engine_state.loss_scale(self.engine) if self.training.precision.is_scaled else None
            self._read[name] = gradient / (scale or 1)

    def report(self, view: RankView) -> None:
        from dsparity.capture import engine_state

        view.gradients = self._read
        view.gradient_norm = engine_state.gradient_norm(self.engine) if view.losses else None


class EditGradients(Hooks):
    def before_update(self) -> None:
        from deepspeed import utils

        for name, factor in _FACTORS.items():
            parameter = self.rank.parameters[name]
            utils.safe_set_full_grad(parameter, utils.safe_get_full_grad(parameter) * factor)


class EditShards(Hooks):
    """Each rank edits its own part of the gradients, and writes its part of the weights and moments back."""

    def before_update(self) -> None:
        from deepspeed import utils

        from dsparity.capture import engine_state

        for name, factor in _FACTORS.items():
            one = self.rank.parameters[name]
            utils.safe_set_local_grad(one, utils.safe_get_local_grad(one) * factor)
            utils.safe_set_local_fp32_param(one, utils.safe_get_local_fp32_param(one))
            for key in self.rank.moments if engine_state.has_stepped(self.engine) else ():
                utils.safe_set_local_optimizer_state(one, utils.safe_get_local_optimizer_state(one, key), key)


class EditTogether(Hooks):
    def before_update(self) -> None:
        from deepspeed import utils

        factors = {self.rank.parameters[name]: factor for name, factor in _FACTORS.items()}
        utils.safe_update_full_grad_vectorized(list(factors), lambda gradient, one: gradient * factors[one])


class Edited(Expects):
    def edited_gradients(self, gradients: dict[str, Tensor]) -> dict[str, Tensor]:
        return gradients | {name: gradients[name] * factor for name, factor in _FACTORS.items()}


def _editing(trait: Trait, hooks: type[Hooks], accessor: str) -> Feature:
    return Feature(trait, hooks=hooks, expects=Edited, requires=needs_name("utils/__init__.py", accessor))


FEATURES = (
    Feature(
        loop_option(
            "rewrite-weights",
            "weights and moments read and written back",
            needs=ZERO,
            tried_with=("stage2 groups", "stage2 rewrite-weights resume", "stage3 odd-sizes"),
            any_model=False,
        ),
        clashes=dict.fromkeys(("stage1|stage2 groups rewrite-weights", "round-robin rewrite-weights"), KNOWN_DEFECT),
        hooks=RewriteWeights,
        needs_zero=True,
    ),
    Feature(
        loop_option(
            "read-gradients",
            "gradients and their norm read",
            tried_with=(*EVERYWHERE, "stage2 read-gradients round-robin", *_UNMANAGED, *_MUON),
            any_model=False,
        ),
        clashes={"round-robin read-gradients": KNOWN_DEFECT},
        hooks=ReadGradients,
    ),
    _editing(
        loop_option(
            "edit-gradients",
            "gradients edited",
            axis="edit-gradients",
            excluded=RECENT,
            tried_with=(*EVERYWHERE, "stage2 bf16", "stage3 fp16", "stage3 odd-sizes", *_CLIPPED),
            any_model=False,
        ),
        EditGradients,
        "safe_set_full_grad",
    ),
    _editing(
        awkward_option(
            "edit-shards",
            "each rank's part of the gradients edited",
            "stage3 odd-sizes",
            "stage3 bf16 cpu-optimizer",
            "stage3 cpu-optimizer clipping",
            axis="edit-gradients",
            needs="stage3",
            any_model=False,
        ),
        EditShards,
        "safe_set_local_grad",
    ),
    _editing(
        awkward_option(
            "edit-together",
            "gradients edited in one call",
            "stage2",
            "stage3 odd-sizes",
            "stage3 bf16 cpu-optimizer",
            "stage3 cpu-optimizer clipping",
            axis="edit-gradients",
            any_model=False,
        ),
        EditTogether,
        "safe_update_full_grad_vectorized",
    ),
)
