"""Activation checkpointing in its three kinds, and TiledMLP, which recomputes a block tile by tile."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from dsparity.schemas.models import Blocks
from dsparity.schemas.training import Training
from dsparity.schemas.trait import ACCUMULATING, AWKWARD, EVERYWHERE, RECENT, model_option, setting
from dsparity.schemas.verdict import Effect
from dsparity.training.features.feature import BuildModel, Feature
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor, nn


_TILES = 4


class _Recomputing(Feature):
    def begin_judged_run(self) -> None:
        self._recomputed = False
        self._watches = not self.training.compiles  # a compiled graph recomputes without calling the layers
        for module in self.rank.model.modules() if self._watches else ():
            if "Linear" in type(module).__name__:  # AutoTP has classes of its own
                module.register_forward_pre_hook(self._look)

    def effects(self) -> Iterator[Effect]:
        (name,) = (trait.name for trait in self.traits if trait.name in self.training.model_options)
        yield Effect(option=name, statement="layers ran again in backward", shown=self._recomputed, owed=self._watches)

    def _look(self, _module: nn.Module, _inputs: object) -> None:
        import torch

        self._recomputed |= torch._C._current_graph_task_id() >= 0


class ActivationCheckpointing(_Recomputing):
    """`Blocks` calls torch's two kinds by itself. A `transformers` model is told to, as the Trainer tells it."""

    traits = (
        model_option(
            "checkpointing",
            "activation checkpointing",
            axis="recompute",
            tried_with=("stage2", "stage3 checkpointing nothing-kept"),
            any_model=True,
        ),
        model_option("reentrant-checkpointing", "reentrant activation checkpointing", axis="recompute"),
        model_option("deepspeed-checkpointing", "DeepSpeed's activation checkpointing", axis="recompute"),
    )
    refusals: ClassVar = dict.fromkeys(
        (
            "stage2|stage3 reused reentrant-checkpointing|deepspeed-checkpointing",
            "stage2|stage3 reentrant-checkpointing|deepspeed-checkpointing two-forwards|two-backwards",
        ),
        "*has already been reduced*",
    )
    clashes: ClassVar = {
        "nested-output reentrant-checkpointing|deepspeed-checkpointing": "these pass on only tensors and tuples",
        "frozen-embedding reentrant-checkpointing|deepspeed-checkpointing": "torch gives such a block no gradient",
    }

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return any(trait.name in training.model_options for trait in cls.traits)

    def build_model(self, inner: BuildModel) -> nn.Module:
        import deepspeed

        model: Any = inner()
        if "deepspeed-checkpointing" in self.training.model_options:
            model.runner = deepspeed.checkpointing.checkpoint
        self._tell_transformers(model, "reentrant-checkpointing" in self.training.model_options)
        return model

    def adapt_for_ddp(self, model: Any) -> None:
        from torch.utils.checkpoint import checkpoint

        if "reentrant-checkpointing" in self.training.model_options:  # which DDP refuses with reused or unused layers
            model.runner = functools.partial(checkpoint, use_reentrant=False)
        self._tell_transformers(model, reentrant=False)

    def _tell_transformers(self, model: Any, reentrant: bool) -> None:
        if not isinstance(self.training.model, Blocks):
            (inner,) = model.children()
            inner.gradient_checkpointing_enable({"use_reentrant": reentrant})


class CheckpointingOptions(Feature):
    traits = tuple(
        setting(
            name,
            "deepspeed-checkpointing",
            {f"activation_checkpointing.{key}": True},
            axis="kept-activations",
            excluded=AWKWARD,
            tried_with=("stage2 accumulation deepspeed-checkpointing",),
            gpu_branches=key == "cpu_checkpointing",  # which empties the tensor that it takes to have been copied
        )
        for name, key in (
            ("partitioned-activations", "partition_activations"),
            ("activations-on-cpu", "cpu_checkpointing"),
        )
    )

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return any(key.startswith("activation_checkpointing.") for key in training.settings)

    def start(self) -> None:
        import deepspeed

        deepspeed.checkpointing.configure(None, deepspeed_config=copy.deepcopy(self.rank.config))


class TiledMlp(_Recomputing):
    of_model = "tiled-mlp"
    traits = (
        model_option(
            of_model,
            "TiledMLP",
            axis="recompute",
            excluded=RECENT,
            tried_with=("stage0", *EVERYWHERE, *ACCUMULATING[1:3]),
        ),
    )

    def require(self, tree: Tree) -> None:
        marks.require_name(tree, "runtime/sequence_parallel/ulysses_sp.py", "TiledMLP")

    def build_model(self, inner: BuildModel) -> nn.Module:
        from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledMLP

        def tiled(branch: Any, block: nn.Module, hidden: Tensor) -> Tensor:
            return TiledMLP.apply(branch, block, hidden, _TILES, list(block.parameters()))

        model: Any = inner()
        for block in model.blocks:
            block.runner = tiled
        return model
