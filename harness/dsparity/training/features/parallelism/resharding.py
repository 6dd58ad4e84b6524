"""What AutoTP and AutoEP share: the engine is given a `transformers` model, and cuts its parameters up."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.models import Llama
from dsparity.schemas.training import Model, Training
from dsparity.schemas.trait import awkward_option
from dsparity.schemas.user_models import Architecture, UserModel
from dsparity.schemas.verdict import Claim
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor


class Resharding(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        """DeepSpeed goes by the real model's config and class, so it gets that one and not our wrapper."""

        def as_pair(_model: Any, _inputs: Any, output: Any) -> tuple[Tensor, Tensor | None]:
            return output.loss, output.logits

        (arguments["model"],) = self.rank.model.children()
        arguments["model"].register_forward_hook(as_pair)

    def start(self) -> None:
        from dsparity.capture import engine_state
        from dsparity.parity import pieces

        rank = self.rank
        given = dict(rank.make_model(rank.weight_seed).named_parameters())
        rank.names, rank.parameters = list(given), dict(rank.model.named_parameters())
        own = {name: engine_state.working_weight(one) for name, one in rank.parameters.items()}
        rank.pieces = pieces.locate(own, given)

    def evidence(self) -> Iterator[Claim]:
        lost = {name for name, piece in self.rank.pieces.items() if piece.places is not None and -1 in piece.places}
        yield Claim.of("each rank starts from slices of the model's weights", not lost, lost)


class WithoutPlan(Hooks):
    """A model that says nothing of how to divide it, as older and custom ones do. AutoTP then goes by names."""

    def initialize(self, arguments: dict[str, Any]) -> None:
        model = arguments["model"]
        model._tp_plan, type(model)._tp_plan, model.config.base_model_tp_plan = {}, None, None


def is_resharded(training: Training) -> bool:
    return bool(training.tensor_ranks or (training.experts and training.experts.method == "autoep"))


def suits(model: Model) -> bool:
    """Its slices are known by their values, so its weights must be seeded ones."""
    if isinstance(model, UserModel):
        return isinstance(model.source, Architecture)
    return isinstance(model, Llama)


FEATURES = (
    Feature(when=is_resharded, hooks=Resharding),
    Feature(
        awkward_option(
            "without-plan",
            "which has no `tp_plan`",
            *("stage1 clipping autotp", "stage1 resume autotp", "stage0 autotp sharded-embedding sharded-head"),
            needs="autotp",
            axis="relative",
        ),
        hooks=WithoutPlan,
    ),
)
