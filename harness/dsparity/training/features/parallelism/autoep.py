"""AutoEP: the engine replaces a `transformers` model's mixtures with its own, and divides their experts."""

from typing import Any

from dsparity.schemas.models import Llama
from dsparity.schemas.training import ExpertParallel
from dsparity.schemas.trait import Trait, model_option, recent_setting, setting
from dsparity.schemas.user_models import Architecture
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.parallelism.experts import VARIANTS, uses
from dsparity.training.features.spec import Feature, needs_key

_SECTION = "expert_parallel"
_MIXTRAL = Llama(relative="mixtral", experts=4, top=2, intermediate=32)
_ALONE = ("stage2 autoep",)
#: GPUs before the H100 multiply experts with Triton by default, and DeepSpeed then refuses some options.
_BY_TORCH: dict[str, Any] = {"disable_triton_grouped_mm": True}


def _keys(**values: Any) -> dict[str, Any]:
    return {f"{_SECTION}.{key}": value for key, value in values.items()}


def _setting(name: str, about: str, axis: str = "", **values: Any) -> Trait:
    return setting(name, "autoep", _keys(**values), about, axis=axis)


_OWN = (
    Trait("qwen3-moe", "Qwen3's mixture", {"model": {"relative": "qwen3_moe"}}, needs="autoep", tried_with=_ALONE),
    Trait(
        "few-tokens",
        "so few tokens that most experts get none",
        {"model": {"batch": 1, "length": 3, "experts": 16, "intermediate": 16}},
        needs="autoep",
        tried_with=("stage2 autoep few-tokens qwen3-moe top-1", "stage3 autoep few-tokens qwen3-moe top-1"),
        excluded="its gradients are too sparse for 16 bits",
    ),
    model_option("balancing-loss", "the balancing loss", needs="autoep", tried_with=_ALONE, any_model=True),
    _setting("expert-loop", "experts run one by one", "grouped", use_grouped_mm=False),
    _setting(
        "fused-gate", "one product for the gate and the up projection", "grouped", gate_up_impl="fused", **_BY_TORCH
    ),
    _setting("combined-by-product", "experts' outputs combined by a matrix product", combine_impl="legacy_bmm"),
    setting(
        "early-plan",
        "autoep",
        {f"{_SECTION}.async_split_plan": True},
        tried_with=_ALONE,
        excluded="it needs a GPU",
        cuda_only=True,
    ),
    recent_setting(
        "deferred-products", _keys(deferred_dw_flush_period=2, **_BY_TORCH), "stage2 bf16 accumulation autoep"
    ),
)
_PARTNERS = ("clipping", "checkpointing", "resume", "deepspeed-adam", "tiny-buckets", "evaluation", "zero-init")


class AutoEp(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        """Stages 1 and 2 ask that an optimizer which is passed in has the experts in a group that is marked so."""
        if self.training.optimizer.source == "torch" and self.training.stage in (1, 2):
            named = {name: one for name, one in self.rank.parameters.items() if one.requires_grad}
            mark = {"moe": True, "name": f"ep_size_{self.mesh.size('expert')}"}
            arguments["model_parameters"] = [
                {"params": [one for name, one in named.items() if ".experts." not in name]},
                {"params": [one for name, one in named.items() if ".experts." in name]} | mark,
            ]


def _adopt(config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
    """Two ranks divide the experts, however many do in the user's run."""
    model, source = fields["model"], getattr(fields["model"], "source", None)
    mixed = isinstance(model, Llama) or (isinstance(source, Architecture) and "expert" in str(source.config))
    if mixed and not fields.get("sequence") and config.pop(f"{_SECTION}.enabled", False):
        size = min(config.pop(f"{_SECTION}.autoep_size", 1), 2)
        fields["experts"] = ExpertParallel(method="autoep", size=size)
        preset = {key: config.pop(key) for key in [f"{_SECTION}.preset_model"] if key in config}
        if isinstance(model, Llama):
            fields["model"] = _MIXTRAL.replace(batch=model.batch)
        else:
            fields["settings"] |= preset


FEATURES = (
    Feature(
        Trait(
            "autoep",
            "AutoEP on a Mixtral",
            {"experts": {"method": "autoep"}},
            "sequence",
            model=_MIXTRAL,
            only_with=(*_PARTNERS, *(trait.name for trait in (*VARIANTS, *_OWN))),
            tried_with=(
                *(f"stage{stage} {more}" for stage in range(4) for more in ("clipping", "resume")),
                "stage2 bf16",
            ),
        ),
        when=lambda training: uses(training, "autoep"),
        related=_OWN,
        hooks=AutoEp,
        config=lambda training, _: _keys(enabled=True, autoep_size=training.mesh.size("expert")),
        adopt=_adopt,
        requires=needs_key("autoep_size"),
    ),
)
