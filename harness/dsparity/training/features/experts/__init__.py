"""Expert parallelism. This is what holds of either method, and each method has a file beside it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.models import MIXED_AFTER, Blocks, Llama
from dsparity.schemas.training import Training
from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Feature, Rule
from dsparity.training.features.zero import laws

if TYPE_CHECKING:
    from torch import Tensor

EITHER = "experts|autoep"
#: A Mixtral scales a lone expert's weight to 1, which leaves its router no gradient.
_UNNORMALISED = "experts|qwen3-moe"
_EACH = ("stage2 experts", "stage2 autoep")

#: The traits that vary a mixture under either method.
VARIANTS = (
    Trait(
        "top-1",
        "one expert for each token",
        {"model": {"top": 1}},
        "top",
        _UNNORMALISED,
        tried_with=("stage2 experts", "stage2 autoep qwen3-moe"),
    ),
    Trait("top-3", "three experts for each token", {"model": {"top": 3}}, "top", EITHER),
    Trait("undivided", "all experts on every rank", {"experts": {"size": 1}}, "expert-ranks", EITHER, tried_with=_EACH),
)


class ExpertParallelism(Feature):
    traits = (
        *VARIANTS,
        Trait(
            "four-way",
            "one expert on each of 4 ranks",
            {"experts": {"size": 4}},
            "expert-ranks",
            "experts|autoep",
            excluded="it needs 4 ranks",
            tried_with=("stage1 clipping experts", "stage2 clipping autoep"),
            ranks=4,
        ),
    )

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        assert training.experts is not None
        self._size = training.experts.size
        self._count = getattr(training.model, "expert_parameters", 0)

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.experts is not None

    def axes(self) -> dict[str, int]:
        return {"expert": self._size}

    def waives(self) -> Iterator[Rule]:
        yield from (Rule.WHOLE_MODEL, Rule.GRADIENTS_RELEASED)

    def begin_judged_run(self) -> None:
        self.rank.sharers |= dict.fromkeys(self._experts(), self.rank.group.size // self._size)

    def proofs(self) -> Iterator[Claim]:
        held = sum(getattr(one, "ds_numel", one.numel()) for one in self._experts().values())
        holds = held > 0 and held * self._size == (self._count or held * self._size)
        yield Claim.of(f"a rank holds 1/{self._size} of the experts", holds, f"{held:,} of {self._count:,} elements")

    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        if self._size > 1:  # there and back, and the same for their gradients
            wanted = 4 * self._shape()[0] * self.training.accumulation
            calls = sum(flow.calls for flow in traffic.flows if flow.operation in ("all_to_all", "send", "recv"))
            yield Claim.of("tokens travel to their experts", calls >= wanted, f"{calls} of {wanted} all-to-alls")

    def ratios(self, metrics: Metrics, ranks: int) -> dict[str, float]:
        if self.training.tensor_ranks or not self._count:
            return {}
        parts = [(self.training.model.parameters - self._count, ranks), (self._count / self._size, ranks // self._size)]
        found, (layers, routed) = laws.ratios(self.training, metrics, parts), self._shape()
        if routed and self._size > 1:
            exchanged = sum(flow.elements for flow in metrics.traffic if flow.operation == "all_to_all")
            found["all_to_all_over_law"] = exchanged / (4 * layers * routed * self.training.accumulation)
        return found

    def _shape(self) -> tuple[int, int]:
        """The model's mixtures, and the elements that each routes in a micro-batch. Of a user's, the least."""
        model = self.training.model
        if isinstance(model, Llama):
            return model.layers, model.batch * model.length * model.top * model.hidden
        if isinstance(model, Blocks):
            return len(MIXED_AFTER), model.batch * model.length * model.top * model.sizes[1]
        return 1, 0

    def _experts(self) -> dict[str, Tensor]:
        """By the mark that DeepSpeed's documents give an expert's parameters."""
        return {name: one for name, one in self.rank.parameters.items() if not getattr(one, "allreduce", True)}


def uses(training: Training, method: str) -> bool:
    return training.experts is not None and training.experts.method == method
