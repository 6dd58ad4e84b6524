"""`deepspeed.moe.layer.MoE`. Every process builds the model with plain mixtures, and a rank then swaps them for it."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from dsparity.schemas.models import Blocks
from dsparity.schemas.training import ExpertParallel
from dsparity.schemas.trait import BUCKETS, Trait, model_option
from dsparity.training.features.hooks import BuildModel, Hooks
from dsparity.training.features.parallelism.experts import VARIANTS, uses
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import nn

    from dsparity.training.models.mixture import Mixture

_ROUTINGS = tuple(f"stage2 dropped-tokens experts {routing}" for routing in ("", "top-1", "top-3"))
_OWN = (
    model_option("dropped-tokens", "experts that drop tokens", needs="experts", tried_with=_ROUTINGS),
    model_option(
        "idle-experts",
        "a step in which most experts get no token",
        needs="experts",
        tried_with=("stage2 experts", "stage2 experts idle-experts top-1"),
    ),
    # Its weighing layer's bias has two gradients that nearly cancel, which 16 bits cannot resolve.
    model_option("shared-expert", "an expert that every token goes to", needs="experts fp32", tried_with=()),
)
_PARTNERS = (
    *("clipping", "resume", "deepspeed-adam", "groups", "odd-sizes", "overflow", "evaluation", "checkpointing"),
    *("tiny-buckets", "overlap", "bucket-per-rank", "fp32-accumulation"),
)


class MoeLayers(Hooks):
    def build_model(self, inner: BuildModel) -> nn.Module:
        from dsparity.parity.pieces import Piece
        from dsparity.training.models.mixture import Mixture

        model = inner()
        names = {parameter: name for name, parameter in model.named_parameters()}
        for name, module in list(model.named_modules()):
            if isinstance(module, Mixture):
                model.set_submodule(name, self._real(module, names))
        self.rank.parameters = {names[parameter]: parameter for parameter in model.parameters()}
        self.rank.pieces = {name: Piece(name) for name in self.rank.parameters}
        return model

    def initialize(self, arguments: dict[str, Any]) -> None:
        from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer as split

        given = arguments["model_parameters"]
        groups = given if isinstance(given[0], dict) else [{"params": given}]
        named = [group | {"name": f"group {index}"} for index, group in enumerate(groups)]
        arguments["model_parameters"] = [group for group in split(named) if group["params"]]

    def _real(self, plain: Mixture, names: dict[Any, str]) -> nn.Module:
        """With this rank's experts. `names` gains its parameters."""
        from deepspeed.moe.layer import MoE

        size, experts = self.mesh.size("expert"), plain.experts
        layer = MoE(
            plain.router.get_parameter("weight").shape[1],
            plain.mlp if plain.has_shared else experts[0],
            num_experts=len(experts),
            ep_size=size,
            use_residual=plain.has_shared,
            use_rts=False,
            top2_2nd_expert_sampling=False,
            **dataclasses.asdict(plain.routing),
        )
        first, prefix = self.mesh.position(self.rank.group.rank, "expert") * len(experts) // size, "deepspeed_experts."
        for name, parameter in layer.named_parameters():
            head, _, tail = name.partition(prefix)
            index, _, rest = tail.partition(".")
            source = plain.get_parameter(f"{head}{prefix}{first + int(index)}.{rest}" if tail else name)
            parameter.requires_grad_(source.requires_grad).detach().copy_(source.detach())
            names[parameter] = names[source]
        return layer


def _adopt(config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
    """Two ranks divide the experts if the user's do, and can."""
    if ranks := getattr(fields["model"], "expert_ranks", 0):
        fields["experts"] = ExpertParallel(method="layer", size=1 if ranks % 2 else 2)


FEATURES = (
    Feature(
        Trait(
            "experts",
            "DeepSpeed's MoE layer, with its balancing loss",
            {"experts": {"method": "layer"}},
            "sequence",
            "stage0|stage1|stage2",
            model=Blocks(experts=4, top=2),
            only_with=(*_PARTNERS, *(trait.name for trait in (*VARIANTS, *_OWN))),
            tried_with=(
                *(f"stage{stage} {more}" for stage in range(3) for more in ("clipping", "resume")),
                *("stage1 bf16", "stage0 bf16 clipping", "stage2 fp16 clipping", "stage2 cpu-optimizer clipping"),
            ),
        ),
        when=lambda training: uses(training, "layer"),
        related=_OWN,
        clashes={"dropped-tokens autocast": "the gate then floors a faint second choice at bf16's epsilon"},
        refusals={f"stage3 {BUCKETS} experts": "*MoE *not supported with *Stage 3*"},
        hooks=MoeLayers,
        adopt=_adopt,
    ),
)
