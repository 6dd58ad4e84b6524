"""ZenFlow steps a matrix's most important columns at once, and leaves the rest to the CPU, every few steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dsparity.schemas.training import Training
from dsparity.schemas.trait import KNOWN_DEFECT, Trait
from dsparity.training.features.expectations import Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature, needs_key

if TYPE_CHECKING:
    from dsparity.parity.snapshot import RankView

_KEY = "zero_optimization.zenflow"
_SECTION = {"topk_ratio": 0.25, "select_strategy": "step", "update_interval": 2}
#: With a smaller one, Adam would make a whole step of a tiny gradient's rounding.
_EPSILON = 1e-3
_NEVER = 10**9
_PARTNERS = ("frozen", "tied", "one-bucket", "sub-groups", "evaluation", "full-warm-up")
#: At stage 3 each of these meets a known defect.
_TROUBLES = ("odd-sizes", "checkpointing", "tiny-buckets", "resume", "export")


def _variant(name: str, about: str, section: dict[str, Any], **more: Any) -> Trait:
    contexts = (f"stage3 cpu-optimizer {name} zenflow",)
    return Trait(name, about, {"optimizer": {"params": section}}, needs="zenflow", tried_with=contexts, **more)


class ZenFlow(Hooks):
    def report(self, view: RankView) -> None:
        view.counts = None  # the engine counts intervals


def _adapt(config: dict[str, Any], training: Training, explain: Callable[[str, str], None]) -> Training:
    """Its rule says nothing of 16 bits, clipping or schedules, so only what must hold exactly is judged."""
    given = config.get(_KEY)
    if not (isinstance(given, dict) and training.offload_optimizer and training.optimizer.rule == "adamw"):
        return training
    del config[_KEY]
    section = _SECTION | {key: given[key] for key in ("topk_ratio", "overlap_step") if key in given}
    for key in (_KEY, "gradient_clipping", "gradient_accumulation_steps"):
        explain(key, "ZenFlow is run with an interval of 2 steps, one choice of columns, and no clipping")
    optimizer = training.optimizer.replace(rule="zenflow", source="deepspeed", params=section)
    return training.replace(optimizer=optimizer, accumulation=1, clipping=0.0, lossy=True)


FEATURES = (
    Feature(
        Trait(
            "zenflow",
            "ZenFlow",
            {"optimizer": {"source": "deepspeed", "rule": "zenflow", "eps": _EPSILON, "params": _SECTION}, "steps": 8},
            "optimizer",
            "stage3 fp32 cpu-optimizer one-batch",  # stages 1 and 2 have a known defect
            tried_with=(
                *(f"stage{stage} cpu-optimizer" for stage in (1, 2, 3)),
                *(f"stage3 cpu-optimizer {trait}" for trait in _TROUBLES),
                "stage3 cpu-both",
            ),
            only_with=_PARTNERS,
        ),
        when=lambda training: training.optimizer.rule == "zenflow",
        related=(
            _variant("full-warm-up", "two whole steps first", {"full_warm_up_rounds": 2}),
            _variant("new-columns", "columns chosen anew every 4 steps", {"select_interval": 4}, excluded=KNOWN_DEFECT),
            _variant(
                "overlapped-step", "the CPU's step in another process", {"overlap_step": True}, excluded="it is slow"
            ),
        ),
        hooks=ZenFlow,
        config=lambda training, _: {_KEY: {"select_interval": _NEVER} | training.optimizer.params},
        adapt=_adapt,
        requires=needs_key("zenflow"),
        exempt=(
            Invariant.WHOLE_MODEL,
            Invariant.GRADIENTS_RELEASED,
        ),  # a step's costs depend on its place in the interval
        can_leap=False,  # its counts decide which columns a step moves
    ),
)
