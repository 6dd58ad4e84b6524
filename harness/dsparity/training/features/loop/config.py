"""A training's own settings, which are laid over all that the other features write, and how a config is handed over."""

import argparse
import gc
import json
import os
from collections.abc import Iterator
from typing import Any

from dsparity.schemas.errors import Unsuited
from dsparity.schemas.training import Training
from dsparity.schemas.trait import AWKWARD, KNOWN_DEFECT, awkward_option, setting
from dsparity.schemas.verdict import Effect
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature, always
from dsparity.versions import marks
from dsparity.versions.tree import Tree

#: Under these, DeepSpeed takes a local rank of 0 to mean the first rank of a node with a disk of its own.
BY_LOCAL_RANK = ("checkpoint.use_node_local_storage", "zero_optimization.pipeline_loading_checkpoint")


class ByLocalRank(Hooks):
    def prepare(self) -> None:
        """The local rank also chooses the GPU, so ranks that share one have the same."""
        if self.rank.group.any(int(os.environ["LOCAL_RANK"]) != self.rank.group.rank):
            key = next(filter(self.training.settings.get, BY_LOCAL_RANK))
            raise Unsuited(f"needs a GPU for each rank, since `{key}` goes by the local rank")


class NoCollector(Hooks):
    def evidence(self) -> Iterator[Effect]:
        yield Effect(
            option="disable_python_gc", statement="Python's collector is off", shown=not gc.isenabled(), required=True
        )


class CommandLine(Hooks):
    """The config as a file that the script's command line names, as under DeepSpeed's launcher."""

    def initialize(self, arguments: dict[str, Any]) -> None:
        import deepspeed

        file = self.rank.folder / f"config{self.rank.group.rank}.json"
        file.write_text(json.dumps(arguments.pop("config")))
        parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
        parser.add_argument("--local_rank", type=int)
        arguments["args"] = parser.parse_args(
            ["--deepspeed_config", str(file), "--local_rank", os.environ["LOCAL_RANK"]]
        )


def _require(training: Training, tree: Tree) -> None:
    for key in training.settings:
        if not key.startswith("optimizer.params."):
            marks.require_key(tree, key.rpartition(".")[2])


FEATURES = (
    Feature(
        when=always,
        related=(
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
        ),
        clashes={"timers two-forwards|two-backwards": KNOWN_DEFECT},
        config=lambda training, _: training.settings,
        requires=_require,
    ),
    Feature(
        when=lambda training: any(map(training.settings.get, BY_LOCAL_RANK)) and not training.has("lone-ranks"),
        hooks=ByLocalRank,
    ),
    Feature(when=lambda training: bool(training.settings.get("disable_python_gc")), hooks=NoCollector),
    Feature(
        awkward_option("command-line", "a config file named in `args`", "stage2 fp16 accumulation warmup"),
        hooks=CommandLine,
    ),
)
