"""What a training means when Accelerate or the Trainer runs it. `loops/` has the loops themselves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import MicroBatches
from dsparity.schemas.errors import UsageError
from dsparity.schemas.models import IGNORED, Llama
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Optimizer, Training
from dsparity.schemas.trait import Trait, loop_option
from dsparity.training.features.feature import Drop, Feature

if TYPE_CHECKING:
    from torch import nn

    from dsparity.parity.replay import Batch, Batches

LOOPS = ("trainer", "accelerate", "trainer-alone", "accelerate-alone")
#: The loop options that these loops follow. Any other is something that a script does with the engine itself.
_OPTIONS = (
    *("uneven-labels", "masked-step", "short-accumulation", "evaluation", "overflowing-step"),
    *("reflow", "superoffload"),
)
_PARTNERS = ("clipping", "checkpointing", "resume", "evaluation", "short-accumulation", "zero-init", "deepspeed-adam")
#: The Trainer's own optimizer decays neither biases nor norms.
_UNDECAYED = re.compile(r"bias|layernorm|rmsnorm|(^|[._])norm($|\.)", re.IGNORECASE)
_STEPS_OF_A_SHORT_EPOCH, _STEPS_OF_AN_EPOCH = 4, 200


def _trait(loop: str, about: str) -> Trait:
    change = {"loop": loop, "loop_options": ("uneven-labels",)}
    tried_with = ("stage2 accumulation", "stage3 bf16 accumulation")
    return Trait(loop, about, change, "sequence", model=Llama(), only_with=_PARTNERS, tried_with=tried_with)


class HuggingFaceLoops(Feature):
    traits = (_trait("trainer", "the Trainer on a Llama"), _trait("accelerate", "Accelerate's loop on a Llama"))

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        others = {*training.loop_options, training.resume or "checkpoint"} - {*_OPTIONS, "checkpoint"}
        divided = training.sequence or training.pipeline or training.tensor_ranks or training.experts
        if others or divided or training.compiles:
            what = min(others, default="a compiled or divided model")
            raise UsageError(f"dsparity runs {what} only in the engine's own loop")
        self._norms: set[str] = set()
        self._shifts = True

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.loop in LOOPS

    def drops(self) -> Iterator[Drop]:
        yield "the Trainer" if self.training.loop == "trainer" else "Accelerate", {"loop": "deepspeed"}

    def accommodations(self, made: tuple[str, ...], device: Device) -> tuple[str, ...]:
        return (*made, "Accelerate is told to use gloo, and that bf16 is supported") if device == "cpu" else made

    def saw_model(self, model: nn.Module) -> None:
        from torch import nn

        modules = dict(model.named_modules())
        self._norms = {f"{name}.weight" for name, module in modules.items() if isinstance(module, nn.LayerNorm)}
        self._shifts = predicts_next_token(model)

    def tensor_optimizer(self, spec: Optimizer, name: str) -> Optimizer:
        own = self.training.loop.startswith("trainer") and spec.source == "torch"
        return spec.replace(weight_decay=0.0) if own and (name in self._norms or _UNDECAYED.search(name)) else spec

    def loss_weights(self, batches: Batches) -> list[list[float]] | None:
        return token_weights(batches, self._shifts)


class WithoutDeepSpeed(Feature):
    """The loops that a failure is tried again in."""

    can_leap = False

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.loop in ("trainer-alone", "accelerate-alone", "ddp")


class ShortAccumulation(Feature):
    option = "short-accumulation"
    traits = (loop_option(option, "epochs that end on a short accumulation", needs="accumulation trainer|accelerate"),)

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        if training.loop not in LOOPS:
            raise UsageError(f"{self.option} needs the Trainer or Accelerate")

    def micro_batches(self, inner: MicroBatches, step: int, replica: int) -> list[Batch]:
        place = (step - 1) % _STEPS_OF_A_SHORT_EPOCH + 1
        return inner(place, replica)[: 1 if place == _STEPS_OF_A_SHORT_EPOCH else None]


def epoch(training: Training) -> list[tuple[int, int]]:
    """One replica's micro-batches in an epoch, each by its step and its place in that."""
    whole = [(step, micro) for step in range(1, _STEPS_OF_AN_EPOCH + 1) for micro in range(training.accumulation)]
    short = ShortAccumulation.is_on(training)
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
