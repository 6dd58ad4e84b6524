"""AutoTP: the ranks of a group share each batch, and each holds a slice of every projection."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.models import Llama
from dsparity.schemas.training import Training
from dsparity.schemas.trait import AWKWARD, KNOWN_DEFECT, Trait, setting
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Hooks, Result
from dsparity.training.features.parallelism import resharding
from dsparity.training.features.spec import Feature, needs_key
from dsparity.training.features.zero import costs

if TYPE_CHECKING:
    from dsparity.parity.snapshot import RankView

_SIZE = "tensor_parallel.autotp_size"
#: These name the layers of the user's own model.
_PLANS = ("tensor_parallel.preset_model", "tensor_parallel.partition_config")
_VOCABULARY = {"vocab_parallel_lm_head": "head", "vocab_parallel_embedding": "embed"}
_BACKEND = "tensor_parallel.vocab_parallel_ce_backend"
_ALONE = ("stage0 autotp",)


def _model(name: str, about: str, axis: str = "", **fields: Any) -> Trait:
    return Trait(name, about, {"model": fields}, axis, "autotp", tried_with=_ALONE)


def _setting(name: str, about: str, **values: Any) -> Trait:
    settings = {f"tensor_parallel.{key}": value for key, value in values.items()}
    return setting(name, "autotp", settings, about, tried_with=_ALONE)


_VARIANTS = (
    _model("qk-norms", "norms on Q and K", "relative", relative="qwen3"),
    _model("qkv-biases", "biases on Q, K and V", "relative", relative="qwen2"),
    _model("fused-qkv", "one matrix for Q, K and V", "relative", relative="gpt_neox"),
    Trait(
        "phi3-preset",
        "a Phi-3, divided by DeepSpeed's preset for it",
        {"model": {"relative": "phi3"}, "settings": {"tensor_parallel.preset_model": "phi3"}},
        "relative",
        "autotp",
        tried_with=_ALONE,
        excluded=KNOWN_DEFECT,
    ),
    _model("uneven-heads", "3 groups of query heads", hidden=96, heads=6, kv_heads=3, vocabulary=255, intermediate=129),
    _model("tied-head", "a head tied to the embedding", tied=True),
    _setting("sharded-head", "the head and its loss divided by vocabulary", vocab_parallel_lm_head=True),
    _setting("sharded-embedding", "the embedding divided by vocabulary", vocab_parallel_embedding=True),
    _setting("overlapped-reductions", "activations reduced beside the products", tp_overlap_comm=True),
)
_PARTNERS = ("clipping", "checkpointing", "resume", "deepspeed-adam", "tiny-buckets", "evaluation", "zero-init")


class DividedProjections(Hooks):
    def begin_judged_run(self) -> None:
        for name in self.rank.parameters:
            self.rank.sharers.setdefault(name, self.rank.group.size // self.training.tensor_ranks)

    def saw_step(self, results: list[Result]) -> None:
        self._made_logits = any(logits.numel() for _, logits in results)

    def report(self, view: RankView) -> None:
        """A head that is divided by vocabulary gives each rank a slice of the logits."""
        import torch
        import torch.distributed as dist

        if self._is_divided("head") or self._is_divided("embed"):
            everyone: list[Any] = [None] * self.rank.group.size
            dist.all_gather_object(everyone, view.outputs, group=self.rank.group.side)
            peers = [everyone[peer] for peer in self.mesh.peers(self.rank.group.rank, "tensor")]
            whole = max(piece.shape[0] for name, piece in self.rank.pieces.items() if piece.shape and _is_end(name))
            if view.outputs and view.outputs[0].shape[-1] < whole:
                view.outputs = [torch.cat(slices, -1) for slices in zip(*peers, strict=True)]

    def evidence(self) -> Iterator[Claim | Effect]:
        inner = [piece for name, piece in self.rank.pieces.items() if piece.places is not None and not _is_end(name)]
        held = sum(piece.places.size for piece in inner if piece.places is not None)
        whole = sum(math.prod(piece.shape) for piece in inner)
        model, size = self.training.model, self.training.tensor_ranks
        least = getattr(model, "projection_parameters", 1)
        if isinstance(model, Llama) and model.kv_heads < size:  # the first ranks then have whole attentions
            least = 3 * model.layers * model.hidden * model.intermediate
        # Heads that do not divide evenly leave a rank with more than its share.
        divided = whole >= least and held < 1.5 * whole / size
        seen = f"{held:,} of {whole:,} elements in {len(inner)} divided tensors"
        yield Claim.of(f"a rank holds 1/{size} of each projection", divided or bool(self.training.experts), seen)
        if not _gives_logits(self.training):
            yield Effect(option=_BACKEND, statement="no logits are made", shown=not self._made_logits, required=True)
        for key, word in _VOCABULARY.items():
            if self.training.settings.get(option := f"tensor_parallel.{key}"):
                shown = self._is_divided(word) or (self._is_divided("embed") and not self._has("head"))
                yield Effect(
                    option=option, statement="a rank holds a part of the vocabulary", shown=shown, required=True
                )

    def _has(self, word: str) -> bool:
        return any(word in name for name in self.rank.pieces)

    def _is_divided(self, word: str) -> bool:
        return any(word in name and piece.places is not None for name, piece in self.rank.pieces.items())


class TensorTraffic(Expects):
    @property
    def gives_logits(self) -> bool:  # type: ignore[override]
        return _gives_logits(self.training)

    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        exchanged = traffic.elements("all_reduce", "all_gather")
        yield Claim.of("the ranks combine their activations", exchanged >= max(self._activations / 4, 1), traffic)

    def ratios(self, metrics: Metrics, ranks: int) -> dict[str, float]:
        model = self.training.model
        if not isinstance(model, Llama) or self.training.experts:
            return {}
        held = model.parameters - model.projection_parameters * (1 - 1 / self.training.tensor_ranks)
        return costs.ratios(
            self.training, metrics, [(held, ranks // self.training.tensor_ranks)], 2 * self._activations
        )

    @property
    def _activations(self) -> int:
        """The elements that Megatron's scheme all-reduces in a step: each layer's output twice, and twice backward."""
        model = self.training.model
        if not isinstance(model, Llama):
            return 0
        return 4 * model.layers * self.training.accumulation * model.batch * model.length * model.hidden


def _gives_logits(training: Training) -> bool:
    return training.settings.get(_BACKEND) != "fused_linear"


def _is_end(name: str) -> bool:
    return any(word in name for word in _VOCABULARY.values())


def _config(training: Training, ranks: int) -> dict[str, Any]:
    return {_SIZE: training.tensor_ranks} | (
        {"compile.passes": ["autotp"]} if training.compiler == "deepcompile" else {}
    )


def _adopt(config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
    """Two ranks divide the model, however many do in the user's run."""
    if config.get(_SIZE, 0) > 1 and resharding.suits(fields["model"]) and not fields.get("sequence"):
        del config[_SIZE]
        fields["tensor_ranks"] = 2
        plans = {key: config.pop(key) for key in _PLANS if key in config}
        fields["settings"] |= {} if isinstance(fields["model"], Llama) else plans


FEATURES = (
    Feature(
        Trait(
            "autotp",
            "AutoTP on a Llama",
            {"tensor_ranks": 2},
            "sequence",
            model=Llama(),
            only_with=(*_PARTNERS, "gathered-export", *(trait.name for trait in _VARIANTS)),
            tried_with=(
                "stage0",
                "stage0 clipping",
                "stage1 bf16",
                "stage2 clipping",
                "stage3",
                "stage1 autocast autotp overlapped-reductions",
                "stage3 zero-init autotp uneven-heads",
            ),
        ),
        when=lambda training: training.tensor_ranks > 0,
        related=(
            *_VARIANTS,
            setting(
                "own-patterns",
                "autotp",
                {
                    "tensor_parallel.partition_config.use_default_specs": False,
                    "tensor_parallel.partition_config.layer_specs": [
                        {"patterns": [rf".*model\.layers\.\d+\.\w+\.({names})_proj\.weight$"], "partition_type": kind}
                        for names, kind in (("q|k|v|gate|up", "column"), ("o|down", "row"))
                    ],
                },
                "divided by patterns that name whole paths",
                axis="relative",
                excluded=AWKWARD,
                tried_with=("stage1 autotp", "stage1 resume autotp"),
            ),
            replace(
                _model("one-kv-head", "fewer key and value heads than ranks", kv_heads=1),
                excluded=AWKWARD,
                tried_with=("stage0 autotp", "stage1 accumulation clipping autotp"),
            ),
            setting(
                "fused-loss",
                "sharded-head stage0|stage1|stage2",
                {_BACKEND: "fused_linear"},
                "the head fused with its loss",
                excluded=AWKWARD,
                tried_with=tuple(
                    f"{context} autotp fused-loss sharded-head{head}"
                    for context, head in (("stage0", ""), ("stage1 bf16", " tied-head"), ("stage2 autocast", ""))
                ),
            ),
            setting(
                "attention-only",
                "autotp",
                {"tensor_parallel.preset_model": "llama"},
                "the attention alone divided by it",
                excluded="it is for a mixture whose experts AutoEP divides",
                tried_with=(
                    "stage1 clipping attention-only autoep autotp",
                    "stage1 resume attention-only autoep autotp",
                ),
                ranks=4,
            ),
        ),
        clashes=dict.fromkeys(("overlapped-reductions autocast", "uneven-heads zero-init"), KNOWN_DEFECT),
        hooks=DividedProjections,
        expects=TensorTraffic,
        config=_config,
        adopt=_adopt,
        requires=needs_key("autotp_size"),
        exempt=(Invariant.WHOLE_MODEL, Invariant.GRADIENTS_RELEASED),
    ),
)
