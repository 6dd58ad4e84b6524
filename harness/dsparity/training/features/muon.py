"""Muon steps the matrices, but for embeddings and a language model's head. AdamW steps the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, cast

from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Optimizer, Training
from dsparity.schemas.trait import EVERYWHERE, Trait, recent_setting, zero
from dsparity.training.features.feature import Feature
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor, nn

_LEFT_TO_ADAM = ("embed", "lm_head")
_PARTNERS = (
    *("odd-sizes", "tied", "frozen", "unused", "groups", "warmup", "resume", "zero-init", "checkpointing"),
    *("tiny-buckets", "one-bucket", "overlap", "no-reduce-scatter", "bucket-per-rank", "sub-groups"),
)
_OWN = (
    Trait(
        "two-rates",
        "a rate of its own for the matrices",
        {"optimizer": {"params": {"muon_lr": 0.02}}},
        needs="muon",
        tried_with=("stage2 muon",),
    ),
    Trait(
        "plain-iteration",
        "the plain Newton-Schulz iteration",
        {"optimizer": {"params": {"ns_method": "standard"}}},
        needs="muon",
        tried_with=("stage2 muon",),
    ),
)


class Muon(Feature):
    traits = (
        Trait(
            "muon",
            "Muon",
            {"optimizer": {"source": "deepspeed", "rule": "muon", "params": {"momentum": 0.875}}},
            "optimizer",
            only_with=(*_PARTNERS, *(trait.name for trait in _OWN)),
            tried_with=(
                *(f"{context}{more}" for context in ("stage0", *EVERYWHERE) for more in ("", " clipping")),
                *(f"{context} {more}" for context in EVERYWHERE for more in ("accumulation", "resume")),
                *("stage3 cpu-both", "stage2 bf16", "stage2 fp16", "stage2 fp16 overflow no-hysteresis"),
                *("stage1 bf16 fp32-accumulation", "stage0 autotp", "stage2 experts", "stage2 autoep"),
                *(
                    "stage2 empty",
                    "stage2 one-cycle",
                    "stage2 fp16 clipping",
                    "stage2 fp16 overflow muon second-overflow",
                ),
                *("stage2 bf16 fp32-accumulation", "stage3 bf16 fp32-accumulation"),
            ),
        ),
        *_OWN,
        recent_setting(
            "momentum-in-memory",
            zero(save_muon_momentum_buffer_in_memory=True),
            "stage3 resume momentum-in-memory muon",
        ),
    )
    clashes: ClassVar = {"two-rates warmup|groups": "these give both halves one rate"}
    _matrices: frozenset[str] = frozenset()

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.optimizer.rule == "muon"

    @classmethod
    def adapt(cls, config: dict[str, Any], training: Training, explain: Callable[[str, str], None]) -> Training:
        """DeepSpeed's default must stand where the user has left it, so that its refusal shows."""
        if cls.is_on(training) and training.stage == 3:
            config.setdefault("zero_optimization.reduce_scatter", True)
        return training

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        if self.training.stage == 3:  # which refuses Muon otherwise
            config["zero_optimization"]["reduce_scatter"] = False

    def require(self, tree: Tree) -> None:
        marks.require_key(tree, "muon")
        for key in self.training.optimizer.params.keys() - {"momentum"}:
            marks.require_name(tree, "runtime/engine.py", key)

    def accommodations(self, made: tuple[str, ...], device: Device) -> tuple[str, ...]:
        return made if self.training.compiles else (*made, "Muon's iteration is not compiled")

    def prepare(self) -> None:
        import torch

        torch._dynamo.config.disable = not self.training.compiles  # it would take half a minute

    def adapt_for_ddp(self, model: Any) -> None:
        self.saw_model(model)
        for name, parameter in model.named_parameters():
            parameter.use_muon = name in self._matrices

    def start(self) -> None:
        self._matrices = _matrices(self.rank.parameters)

    def saw_model(self, model: nn.Module) -> None:
        self._matrices = _matrices(dict(model.named_parameters()))

    def tensor_optimizer(self, spec: Optimizer, name: str) -> Optimizer:
        if not self._matrices:  # so the groups that the engine is given have one rate
            return spec
        rate = cast(float, spec.params.get("muon_lr" if name in self._matrices else "adam_lr", spec.lr))
        if name not in self._matrices:
            return spec.replace(rule="adamw", lr=rate, params={})
        # AutoEP parts the two matrices that transformers keeps in one tensor.
        parted = self.training.experts is not None and name.endswith("experts.gate_up_proj")
        return spec.replace(lr=rate, params=spec.params | {"stacked": 1 + parted})


def _matrices(parameters: Mapping[str, Tensor]) -> frozenset[str]:
    wide = (name for name, one in parameters.items() if len(getattr(one, "ds_shape", one.shape)) > 1)
    return frozenset(name for name in wide if not any(word in name.lower() for word in _LEFT_TO_ADAM))
