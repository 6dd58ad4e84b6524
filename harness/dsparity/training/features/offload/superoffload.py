"""SuperOffload: a process of its own steps ahead on the CPU, and is rolled back if the step is clipped or skipped."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from dsparity.capture.internals import Internals
from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Feature, Rule
from dsparity.versions import marks
from dsparity.versions.tree import Tree

_KEY = "zero_optimization.offload_optimizer.super_offload"

internals = Internals(
    __name__, worker_state="superoffload_cpu_optimizer.get_state", sub_groups="fp32_partitioned_groups_flat"
)


class SuperOffload(Feature):
    option = "superoffload"
    optimizer_leaps = False
    traits = (
        Trait(
            option,
            "SuperOffload",
            {"loop_options": (option,), "optimizer": {"source": "deepspeed"}},
            "optimizer",
            "stage3 cpu-optimizer",
            excluded="it needs a GPU",
            tried_with=tuple(
                f"stage3 cpu-optimizer {more}"
                for more in ("bf16 sub-groups", "bf16 accumulation clipping", "bf16 warmup resume", "fp16 overflow")
            ),
            gpu_branches=True,
        ),
    )

    @classmethod
    def adopt(cls, config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
        if gpu and config.get(_KEY):
            del config[_KEY]
            config.pop("zero_optimization.offload_optimizer.cpuadam_cores_perc", None)
            fields["loop_options"] = (*fields.get("loop_options", ()), cls.option)

    def waives(self) -> Iterator[Rule]:
        yield Rule.STATE_IN_MEMORY  # of this process

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        config["zero_optimization"]["offload_optimizer"]["super_offload"] = True

    def require(self, tree: Tree) -> None:
        marks.require_key(tree, "super_offload")

    @contextlib.contextmanager
    def reading_state(self) -> Iterator[None]:
        """The worker's moments are lent to the optimizer that the accessors look in."""
        from dsparity.capture import engine_state

        wrapper, state = self.rank.engine.optimizer, engine_state.basic_optimizer(self.rank.engine).state
        sub_groups = internals.read(wrapper, "sub_groups")
        lent = {sub_groups[index]: found for index, found in internals.read(wrapper, "worker_state")().items()}
        state.update(lent)
        yield
        for sub_group in lent:
            del state[sub_group]

    def proofs(self) -> Iterator[Claim]:
        name = type(self.rank.engine.optimizer).__name__
        yield Claim.of("the optimizer is SuperOffload's", "SuperOffload" in name, name)
