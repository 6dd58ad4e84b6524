"""AutoTP: the ranks of a group share each batch, and each holds a slice of every projection."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.models import Llama
from dsparity.schemas.training import Training
from dsparity.schemas.trait import AWKWARD, KNOWN_DEFECT, Trait, awkward_option, setting
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features import resharding
from dsparity.training.features.feature import Drop, Feature, Result, Rule
from dsparity.training.features.zero import laws
from dsparity.versions import marks
from dsparity.versions.tree import Tree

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


class AutoTp(Feature):
    traits = (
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
            tried_with=("stage1 clipping attention-only autoep autotp", "stage1 resume attention-only autoep autotp"),
            ranks=4,
        ),
    )
    clashes: ClassVar = dict.fromkeys(("overlapped-reductions autocast", "uneven-heads zero-init"), KNOWN_DEFECT)

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._size = training.tensor_ranks
        self.gives_logits = training.settings.get(_BACKEND) != "fused_linear"

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.tensor_ranks > 0

    @classmethod
    def adopt(cls, config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
        """Two ranks divide the model, however many do in the user's run."""
        if config.get(_SIZE, 0) > 1 and resharding.suits(fields["model"]) and not fields.get("sequence"):
            del config[_SIZE]
            fields["tensor_ranks"] = 2
            plans = {key: config.pop(key) for key in _PLANS if key in config}
            fields["settings"] |= {} if isinstance(fields["model"], Llama) else plans

    def axes(self) -> dict[str, int]:
        return {"tensor": self._size}

    def waives(self) -> Iterator[Rule]:
        yield from (Rule.WHOLE_MODEL, Rule.GRADIENTS_RELEASED)

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        config["tensor_parallel"] = {"autotp_size": self._size}
        if self.training.compiler == "deepcompile":
            config["compile"] = {"passes": ["autotp"]}

    def require(self, tree: Tree) -> None:
        marks.require_key(tree, "autotp_size")

    def drops(self) -> Iterator[Drop]:
        yield "AutoTP", {"tensor_ranks": 0}

    def begin_judged_run(self) -> None:
        for name in self.rank.parameters:
            self.rank.sharers.setdefault(name, self.rank.group.size // self._size)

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

    def proofs(self) -> Iterator[Claim]:
        inner = [piece for name, piece in self.rank.pieces.items() if piece.places is not None and not _is_end(name)]
        held = sum(piece.places.size for piece in inner if piece.places is not None)
        whole = sum(math.prod(piece.shape) for piece in inner)
        model = self.training.model
        least = getattr(model, "projection_parameters", 1)
        if isinstance(model, Llama) and model.kv_heads < self._size:  # the first ranks then have whole attentions
            least = 3 * model.layers * model.hidden * model.intermediate
        # Heads that do not divide evenly leave a rank with more than its share.
        divided = whole >= least and held < 1.5 * whole / self._size
        seen = f"{held:,} of {whole:,} elements in {len(inner)} divided tensors"
        yield Claim.of(f"a rank holds 1/{self._size} of each projection", divided or bool(self.training.experts), seen)

    def effects(self) -> Iterator[Effect]:
        if not self.gives_logits:
            yield Effect(option=_BACKEND, statement="no logits are made", shown=not self._made_logits, owed=True)
        for key, word in _VOCABULARY.items():
            if self.training.settings.get(option := f"tensor_parallel.{key}"):
                shown = self._is_divided(word) or (self._is_divided("embed") and not self._has("head"))
                yield Effect(option=option, statement="a rank holds a part of the vocabulary", shown=shown, owed=True)

    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        exchanged = traffic.elements("all_reduce", "all_gather")
        yield Claim.of("the ranks combine their activations", exchanged >= max(self._activations / 4, 1), traffic)

    def ratios(self, metrics: Metrics, ranks: int) -> dict[str, float]:
        model = self.training.model
        if not isinstance(model, Llama) or self.training.experts:
            return {}
        held = model.parameters - model.projection_parameters * (1 - 1 / self._size)
        return laws.ratios(self.training, metrics, [(held, ranks // self._size)], 2 * self._activations)

    @property
    def _activations(self) -> int:
        """The elements that Megatron's scheme all-reduces in a step: each layer's output twice, and twice backward."""
        model = self.training.model
        if not isinstance(model, Llama):
            return 0
        return 4 * model.layers * self.training.accumulation * model.batch * model.length * model.hidden

    def _has(self, word: str) -> bool:
        return any(word in name for name in self.rank.pieces)

    def _is_divided(self, word: str) -> bool:
        return any(word in name and piece.places is not None for name, piece in self.rank.pieces.items())


class WithoutPlan(Feature):
    """A model that says nothing of how to divide it, as older and custom ones do. AutoTP then goes by names."""

    option = "without-plan"
    traits = awkward_option(
        option,
        "which has no `tp_plan`",
        *("stage1 clipping autotp", "stage1 resume autotp", "stage0 autotp sharded-embedding sharded-head"),
        needs="autotp",
        axis="relative",
    )

    def initialize(self, arguments: dict[str, Any]) -> None:
        model = arguments["model"]
        model._tp_plan, type(model)._tp_plan, model.config.base_model_tp_plan = {}, None, None


def _is_end(name: str) -> bool:
    return any(word in name for word in _VOCABULARY.values())
