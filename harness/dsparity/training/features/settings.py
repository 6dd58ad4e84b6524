"""More of DeepSpeed's config, by dotted key. It is laid over all that the other features write."""

from __future__ import annotations

import copy
import functools
import gc
import os
from collections.abc import Iterator
from typing import Any, ClassVar

from dsparity.schemas.errors import Unsuited
from dsparity.schemas.trait import AWKWARD, KNOWN_DEFECT, setting
from dsparity.schemas.verdict import Effect
from dsparity.training.features.feature import Feature
from dsparity.versions import marks
from dsparity.versions.tree import Tree

#: Under these, DeepSpeed takes a local rank of 0 to mean the first rank of a node with a disk of its own.
BY_LOCAL_RANK = ("checkpoint.use_node_local_storage", "zero_optimization.pipeline_loading_checkpoint")


class ExtraSettings(Feature):
    traits = (
        setting(
            "timers", "", {"wall_clock_breakdown": True}, tried_with=("stage0 two-forwards", "stage0 two-backwards")
        ),
        *(
            setting(name, needs, {key: value}, excluded=AWKWARD, tried_with=(context,))
            for name, needs, key, value, context in (
                ("local-storage", "resume", "checkpoint.use_node_local_storage", True, "stage2 resume"),
                ("python-writer", "resume", "checkpoint.writer.type", "python", "stage2 resume"),
                ("cast-inputs", "fp16", "fp16.auto_cast", True, "stage2 fp16"),
                ("no-collector", "", "disable_python_gc", True, "stage3 accumulation"),
            )
        ),
    )
    clashes: ClassVar = {"timers two-forwards|two-backwards": KNOWN_DEFECT}

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        for key, value in self.training.settings.items():
            *path, leaf = key.split(".")
            section = functools.reduce(lambda section, name: section.setdefault(name, {}), path, config)
            section[leaf] = copy.deepcopy(value)

    def require(self, tree: Tree) -> None:
        for key in self.training.settings:
            if not key.startswith("optimizer.params."):
                marks.require_key(tree, key.rpartition(".")[2])

    def prepare(self) -> None:
        """The local rank also chooses the GPU, so ranks that share one have the same."""
        keys, group = [key for key in BY_LOCAL_RANK if self.training.settings.get(key)], self.rank.group
        on_purpose = "lone-ranks" in self.training.loop_options
        if keys and not on_purpose and group.any(int(os.environ["LOCAL_RANK"]) != group.rank):
            raise Unsuited(f"needs a GPU for each rank, since `{keys[0]}` goes by the local rank")

    def effects(self) -> Iterator[Effect]:
        if self.training.settings.get(key := "disable_python_gc"):
            yield Effect(option=key, statement="Python's collector is off", shown=not gc.isenabled(), owed=True)

    def options_to_prove(self) -> Iterator[str]:
        return (key for key in self.training.settings if not key.startswith("optimizer."))  # every update shows those
