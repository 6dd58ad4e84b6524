"""More of DeepSpeed's config, by dotted key. It is laid over all that the other features write."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from typing import Any, ClassVar

from dsparity.features.feature import Feature
from dsparity.schemas.trait import KNOWN_DEFECT, setting
from dsparity.versions import marks
from dsparity.versions.tree import Tree


class ExtraSettings(Feature):
    traits = (
        setting(
            "timers", "", {"wall_clock_breakdown": True}, tried_with=("stage0 two-forwards", "stage0 two-backwards")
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

    def options_to_prove(self) -> Iterator[str]:
        return (key for key in self.training.settings if not key.startswith("optimizer."))  # every update shows those
