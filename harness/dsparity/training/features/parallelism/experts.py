"""Expert parallelism: what holds of both DeepSpeed's MoE layer and AutoEP."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.models import MIXED_AFTER, Blocks, Llama
from dsparity.schemas.training import Training
from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature
from dsparity.training.features.zero import costs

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


class DividedExperts(Hooks):
    def begin_judged_run(self) -> None:
        self.rank.sharers |= dict.fromkeys(self._experts(), self.rank.group.size // self.mesh.size("expert"))

    def evidence(self) -> Iterator[Claim]:
        size, count = self.mesh.size("expert"), getattr(self.training.model, "expert_parameters", 0)
        held = sum(getattr(one, "ds_numel", one.numel()) for one in self._experts().values())
        holds = held > 0 and held * size == (count or held * size)
        yield Claim.of(f"a rank holds 1/{size} of the experts", holds, f"{held:,} of {count:,} elements")

    def _experts(self) -> dict[str, Tensor]:
        """By the mark that DeepSpeed's documents give an expert's parameters."""
        return {name: one for name, one in self.rank.parameters.items() if not getattr(one, "allreduce", True)}


class ExpertTraffic(Expects):
    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        if self.training.mesh.size("expert") > 1:  # there and back, and the same for their gradients
            wanted = 4 * self._shape()[0] * self.training.accumulation
            calls = sum(flow.calls for flow in traffic.flows if flow.operation in ("all_to_all", "send", "recv"))
            yield Claim.of("tokens travel to their experts", calls >= wanted, f"{calls} of {wanted} all-to-alls")

    def ratios(self, metrics: Metrics, ranks: int) -> dict[str, float]:
        size, count = self.training.mesh.size("expert"), getattr(self.training.model, "expert_parameters", 0)
        if self.training.tensor_ranks or not count:
            return {}
        parts = [(self.training.model.parameters - count, ranks), (count / size, ranks // size)]
        found, (layers, routed) = costs.ratios(self.training, metrics, parts), self._shape()
        if routed and size > 1:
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


def uses(training: Training, method: str) -> bool:
    return training.experts is not None and training.experts.method == method


FEATURES = (
    Feature(
        when=lambda training: training.experts is not None,
        related=(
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
        ),
        hooks=DividedExperts,
        expects=ExpertTraffic,
        exempt=(Invariant.WHOLE_MODEL, Invariant.GRADIENTS_RELEASED),
    ),
)
