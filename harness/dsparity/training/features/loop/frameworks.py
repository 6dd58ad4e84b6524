"""What a training means when Accelerate, the Trainer or plain PyTorch runs it. `loops/` has the loops themselves."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import Batch, Batches, MicroBatches
from dsparity.schemas.models import IGNORED, Llama
from dsparity.schemas.training import Optimizer, Training
from dsparity.schemas.trait import Trait, loop_option
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor, nn

LOOPS = ("trainer", "accelerate", "trainer-alone", "accelerate-alone")
#: The loop options that these loops follow. Any other is something that a script does with the engine itself.
OPTIONS = (
    *("uneven-labels", "masked-step", "short-accumulation", "evaluation", "overflowing-step"),
    *("reflow", "superoffload"),
)
_PARTNERS = ("clipping", "checkpointing", "resume", "evaluation", "short-accumulation", "zero-init", "deepspeed-adam")
#: The Trainer's own optimizer decays neither biases nor norms.
_UNDECAYED = re.compile(r"bias|layernorm|rmsnorm|(^|[._])norm($|\.)", re.IGNORECASE)
_STEPS_OF_A_SHORT_EPOCH, _STEPS_OF_AN_EPOCH = 4, 200
_ON_GLOO = "Accelerate is told to use gloo, and that bf16 is supported"
_FSDP2_PARTNERS = ("clipping", "odd-sizes", "tied", "frozen", "reused", "buffers", "checkpointing", "groups", "warmup")


class HuggingFaceLoops(Expects):
    _norms: frozenset[str] = frozenset()
    _shifts = True

    def saw_model(self, model: nn.Module, parameters: Mapping[str, Tensor]) -> None:
        from torch import nn

        norms = (name for name, module in model.named_modules() if isinstance(module, nn.LayerNorm))
        self._norms, self._shifts = frozenset(f"{name}.weight" for name in norms), predicts_next_token(model)

    def tensor_optimizer(self, spec: Optimizer, name: str) -> Optimizer:
        own = self.training.loop.startswith("trainer") and spec.source == "torch"
        return spec.replace(weight_decay=0.0) if own and (name in self._norms or _UNDECAYED.search(name)) else spec

    def loss_weights(self, batches: Batches) -> list[list[float]] | None:
        return token_weights(batches, self._shifts)


class ShortAccumulation(Expects):
    def micro_batches(self, inner: MicroBatches, step: int, replica: int) -> list[Batch]:
        place = (step - 1) % _STEPS_OF_A_SHORT_EPOCH + 1
        return inner(place, replica)[: 1 if place == _STEPS_OF_A_SHORT_EPOCH else None]


def epoch(training: Training) -> list[tuple[int, int]]:
    """One replica's micro-batches in an epoch, each by its step and its place in that."""
    whole = [(step, micro) for step in range(1, _STEPS_OF_AN_EPOCH + 1) for micro in range(training.accumulation)]
    short = training.has("short-accumulation")
    return whole[: (_STEPS_OF_A_SHORT_EPOCH - 1) * training.accumulation + 1] if short else whole


def predicts_next_token(model: Any) -> bool:
    """Whether it shifts its labels, so that a row's first one is not counted."""
    names = " ".join(type(module).__name__ for module in model.modules())
    pairs = any(getattr(getattr(one, "config", None), "is_encoder_decoder", False) for one in model.modules())
    return bool(re.search(r"ForCausalLM|LMHeadModel|ForConditionalGeneration", names)) and not pairs


def token_weights(batches: Batches, shifts: bool) -> list[list[float]] | None:
    """What makes the mean of the micro-batches' losses the mean over all counted tokens of the global batch."""
    if "labels" not in batches[0][0] or batches[0][0]["labels"].dim() != 2:
        return None
    counts = [[int((batch["labels"][:, int(shifts) :] != IGNORED).sum()) for batch in own] for own in batches]
    mean = sum(map(sum, counts)) / sum(map(len, counts))
    return [[count / mean if mean else 0.0 for count in own] for own in counts]


def _trait(loop: str, about: str) -> Trait:
    change = {"loop": loop, "loop_options": ("uneven-labels",)}
    tried_with = ("stage2 accumulation", "stage3 bf16 accumulation")
    return Trait(loop, about, change, "sequence", model=Llama(), only_with=_PARTNERS, tried_with=tried_with)


FEATURES = (
    Feature(
        when=lambda training: training.loop in LOOPS,
        related=(_trait("trainer", "the Trainer on a Llama"), _trait("accelerate", "Accelerate's loop on a Llama")),
        expects=HuggingFaceLoops,
        accommodations=lambda _, device: [_ON_GLOO] if device == "cpu" else [],
    ),
    Feature(
        loop_option(
            "short-accumulation",
            "epochs whose last step has fewer micro-batches",
            needs="accumulation trainer|accelerate",
        ),
        expects=ShortAccumulation,
    ),
    # These loops have no engine. A failure is tried again in them.
    Feature(when=lambda training: training.loop in ("trainer-alone", "accelerate-alone", "ddp"), can_leap=False),
    # PyTorch's answer to stage 3: a peer to set costs against, and a control of the rule.
    Feature(
        Trait(
            "fsdp2",
            "under FSDP2 in place of DeepSpeed",
            {"loop": "fsdp2"},
            "sequence",
            "stage3 fp32|bf16 no-offload",
            only_with=_FSDP2_PARTNERS,
            tried_with=("stage3 accumulation", "stage3 clipping"),
        ),
        when=lambda training: training.loop == "fsdp2",
        exempt=(Invariant.PARAMETERS_RELEASED,),  # whose bounds go by DeepSpeed's buckets
        can_leap=False,
    ),
)
