"""Activation checkpointing in its three kinds, and TiledMLP, which recomputes a block tile by tile."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.training import Training
from dsparity.schemas.trait import ACCUMULATING, AWKWARD, EVERYWHERE, RECENT, model_option, setting
from dsparity.schemas.verdict import Effect
from dsparity.training.features.hooks import BuildModel, Hooks
from dsparity.training.features.spec import Feature, needs_name

if TYPE_CHECKING:
    from torch import Tensor, nn

_TILES = 4
_CHECKPOINTING = ("checkpointing", "reentrant-checkpointing", "deepspeed-checkpointing")


class Recomputed(Hooks):
    def begin_judged_run(self) -> None:
        self._recomputed = False
        self._watches = not self.training.compiles  # a compiled graph recomputes without calling the layers
        for module in self.rank.model.modules() if self._watches else ():
            if "Linear" in type(module).__name__:  # AutoTP has classes of its own
                module.register_forward_pre_hook(self._look)

    def evidence(self) -> Iterator[Effect]:
        (name,) = filter(self.training.has, (*_CHECKPOINTING, "tiled-mlp"))
        yield Effect(
            option=name, statement="layers ran again in backward", shown=self._recomputed, required=self._watches
        )

    def _look(self, _module: nn.Module, _inputs: object) -> None:
        import torch

        self._recomputed |= torch._C._current_graph_task_id() >= 0


class ActivationCheckpointing(Hooks):
    """`Blocks` calls torch's two kinds by itself. A `transformers` model is told to, as the Trainer tells it."""

    def build_model(self, inner: BuildModel) -> nn.Module:
        import deepspeed

        model: Any = inner()
        if self.training.has("deepspeed-checkpointing"):
            model.runner = deepspeed.checkpointing.checkpoint
        _tell_transformers(self.training, model, self.training.has("reentrant-checkpointing"))
        return model


class CheckpointingOptions(Hooks):
    def start(self) -> None:
        import deepspeed

        deepspeed.checkpointing.configure(None, deepspeed_config=copy.deepcopy(self.rank.config))


class TiledMlp(Hooks):
    def build_model(self, inner: BuildModel) -> nn.Module:
        from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledMLP

        def tiled(branch: Any, block: nn.Module, hidden: Tensor) -> Tensor:
            return TiledMLP.apply(branch, block, hidden, _TILES, list(block.parameters()))

        model: Any = inner()
        for block in model.blocks:
            block.runner = tiled
        return model


def _under_ddp(training: Training, model: Any) -> None:
    from torch.utils.checkpoint import checkpoint

    if training.has("reentrant-checkpointing"):  # which DDP refuses with reused or unused layers
        model.runner = functools.partial(checkpoint, use_reentrant=False)
    _tell_transformers(training, model, reentrant=False)


def _tell_transformers(training: Training, model: Any, reentrant: bool) -> None:
    if training.model.kind != "blocks":
        (inner,) = model.children()
        inner.gradient_checkpointing_enable({"use_reentrant": reentrant})


FEATURES = (
    Feature(when=lambda training: training.has(*_CHECKPOINTING, "tiled-mlp"), hooks=Recomputed),
    Feature(
        when=lambda training: training.has(*_CHECKPOINTING),
        related=(
            model_option(
                "checkpointing",
                "activation checkpointing",
                axis="recompute",
                tried_with=("stage2", "stage3 checkpointing nothing-kept"),
                any_model=True,
            ),
            model_option("reentrant-checkpointing", "reentrant activation checkpointing", axis="recompute"),
            model_option("deepspeed-checkpointing", "DeepSpeed's activation checkpointing", axis="recompute"),
        ),
        refusals=dict.fromkeys(
            (
                "stage2|stage3 reused|shared-matrix reentrant-checkpointing|deepspeed-checkpointing",
                "stage2|stage3 reentrant-checkpointing|deepspeed-checkpointing two-forwards|two-backwards",
            ),
            "*has already been reduced*",
        ),
        clashes={
            "nested-output reentrant-checkpointing|deepspeed-checkpointing": "these pass on only tensors and tuples",
            "frozen-embedding reentrant-checkpointing|deepspeed-checkpointing": "torch gives such a block no gradient",
        },
        hooks=ActivationCheckpointing,
        without_deepspeed=_under_ddp,
    ),
    Feature(
        when=lambda training: any(key.startswith("activation_checkpointing.") for key in training.settings),
        related=tuple(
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
        ),
        hooks=CheckpointingOptions,
    ),
    Feature(
        model_option(
            "tiled-mlp",
            "TiledMLP",
            axis="recompute",
            excluded=RECENT,
            tried_with=("stage0", *EVERYWHERE, *ACCUMULATING[1:3], "stage2 frozen-embedding"),
        ),
        hooks=TiledMlp,
        requires=needs_name("runtime/sequence_parallel/ulysses_sp.py", "TiledMLP"),
    ),
)
