"""Muon steps the matrices, but for embeddings and a language model's head. AdamW steps the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

from dsparity.schemas.training import Optimizer, Training
from dsparity.schemas.trait import EVERYWHERE, Trait, recent_setting, zero
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature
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


class Uncompiled(Hooks):
    def prepare(self) -> None:
        import torch

        torch._dynamo.config.disable = not self.training.compiles  # it would take half a minute


class MuonAndAdam(Expects):
    _matrices: frozenset[str] = frozenset()

    def saw_model(self, model: nn.Module, parameters: Mapping[str, Tensor]) -> None:
        self._matrices = _matrices(parameters)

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


def _mark_matrices(training: Training, model: nn.Module) -> None:
    matrices = _matrices(named := dict(model.named_parameters()))
    for name, parameter in named.items():
        vars(parameter)["use_muon"] = name in matrices


def _adapt(config: dict[str, Any], training: Training, explain: Callable[[str, str], None]) -> Training:
    """DeepSpeed's default must stand where the user has left it, so that its refusal shows."""
    if training.optimizer.rule == "muon" and training.stage == 3:
        config.setdefault("zero_optimization.reduce_scatter", True)
    return training


def _require(training: Training, tree: Tree) -> None:
    marks.require_key(tree, "muon")
    for key in training.optimizer.params.keys() - {"momentum"}:
        marks.require_name(tree, "runtime/engine.py", key)


FEATURES = (
    Feature(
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
        when=lambda training: training.optimizer.rule == "muon",
        related=(
            *_OWN,
            recent_setting(
                "momentum-in-memory",
                zero(save_muon_momentum_buffer_in_memory=True),
                "stage3 resume momentum-in-memory muon",
            ),
        ),
        clashes={"two-rates warmup|groups": "these give both halves one rate"},
        hooks=Uncompiled,
        expects=MuonAndAdam,
        without_deepspeed=_mark_matrices,
        config=lambda training, _: zero(reduce_scatter=False) if training.stage == 3 else {},  # or it is refused
        adapt=_adapt,
        requires=_require,
        accommodations=lambda training, _: [] if training.compiles else ["Muon's iteration is not compiled"],
    ),
)
