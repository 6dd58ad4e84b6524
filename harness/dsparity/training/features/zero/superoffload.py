"""SuperOffload: a process of its own steps ahead on the CPU, and is rolled back if the step is clipped or skipped."""

import contextlib
from collections.abc import Iterator
from typing import Any

from dsparity.capture.internals import Internals
from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature, needs_key

_KEY = "zero_optimization.offload_optimizer.super_offload"
internals = Internals(
    __name__, worker_state="superoffload_cpu_optimizer.get_state", sub_groups="fp32_partitioned_groups_flat"
)


class SuperOffload(Hooks):
    @contextlib.contextmanager
    def reading_state(self) -> Iterator[None]:
        """The worker's moments are lent to the optimizer that the accessors look in."""
        from dsparity.capture import engine_state

        wrapper, state = self.engine.optimizer, engine_state.basic_optimizer(self.engine).state
        sub_groups = internals.read(wrapper, "sub_groups")
        lent = {sub_groups[index]: found for index, found in internals.read(wrapper, "worker_state")().items()}
        state.update(lent)
        yield
        for sub_group in lent:
            del state[sub_group]

    def evidence(self) -> Iterator[Claim]:
        name = type(self.engine.optimizer).__name__
        yield Claim.of("the optimizer is SuperOffload's", "SuperOffload" in name, name)


class CountedElsewhere(Expects):
    optimizer_leaps = False


def _adopt(config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
    if gpu and config.get(_KEY):
        del config[_KEY]
        config.pop("zero_optimization.offload_optimizer.cpuadam_cores_perc", None)
        fields["loop_options"] = (*fields.get("loop_options", ()), "superoffload")


FEATURES = (
    Feature(
        Trait(
            "superoffload",
            "SuperOffload",
            {"loop_options": ("superoffload",), "optimizer": {"source": "deepspeed"}},
            "optimizer",
            "stage3 cpu-optimizer",
            excluded="it needs a GPU",
            tried_with=tuple(
                f"stage3 cpu-optimizer {more}"
                for more in (
                    "bf16 groups",
                    "bf16 sub-groups",
                    "bf16 accumulation clipping",
                    "bf16 warmup resume",
                    "fp16 overflow",
                )
            ),
            gpu_branches=True,
        ),
        hooks=SuperOffload,
        expects=CountedElsewhere,
        config={_KEY: True},
        adopt=_adopt,
        requires=needs_key("super_offload"),
        exempt=(Invariant.STATE_IN_MEMORY,),  # of this process
    ),
)
