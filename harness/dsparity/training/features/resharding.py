"""What AutoTP and AutoEP share: the engine is given a `transformers` model, and cuts its parameters up."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.errors import UsageError
from dsparity.schemas.models import Llama
from dsparity.schemas.training import Model, Training
from dsparity.schemas.user_models import Architecture, UserModel
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Feature

if TYPE_CHECKING:
    from torch import Tensor


class Resharding(Feature):
    def __init__(self, training: Training) -> None:
        super().__init__(training)
        if not suits(training.model):
            raise UsageError("AutoTP and AutoEP need the built-in Llama or a `transformers` architecture")

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return bool(training.tensor_ranks or (training.experts and training.experts.method == "autoep"))

    def initialize(self, arguments: dict[str, Any]) -> None:
        """DeepSpeed goes by the real model's config and class, so it gets that one and not our wrapper."""

        def as_pair(_model: Any, _inputs: Any, output: Any) -> tuple[Tensor, Tensor | None]:
            return output.loss, output.logits

        (arguments["model"],) = self.rank.model.children()
        arguments["model"].register_forward_hook(as_pair)

    def start(self) -> None:
        from dsparity.capture import engine_state
        from dsparity.parity import pieces
        from dsparity.training.models import registry

        rank = self.rank
        given = dict(registry.seeded(self.training.model, rank.weight_seed).named_parameters())
        rank.names, rank.parameters = list(given), dict(rank.model.named_parameters())
        own = {name: engine_state.working_weight(one) for name, one in rank.parameters.items()}
        rank.pieces = pieces.locate(own, given)

    def proofs(self) -> Iterator[Claim]:
        lost = {name for name, piece in self.rank.pieces.items() if piece.places is not None and -1 in piece.places}
        yield Claim.of("each rank starts from slices of the model's weights", not lost, lost)


def suits(model: Model) -> bool:
    """Its slices are known by their values, so its weights must be seeded ones."""
    if isinstance(model, UserModel):
        return isinstance(model.source, Architecture)
    return isinstance(model, Llama)
