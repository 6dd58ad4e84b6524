"""Reflow: stage 3's CPU optimizer steps bucket by bucket, while backward still runs. It must train as without."""

from collections.abc import Iterator
from typing import Any

from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim
from dsparity.training.features.expectations import Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature, needs_key

_KEY = "zero_optimization.reflow"
_PARTNERS = (
    *("clipping", "resume", "groups", "warmup", "overflow", "odd-sizes", "tied", "frozen", "sometimes-unused"),
    *("checkpointing", "tiny-buckets", "sub-groups", "evaluation", "export"),
)


class Reflow(Hooks):
    def prepare(self) -> None:
        import torch
        from deepspeed.accelerator import get_accelerator

        if self.rank.group.device.type == "cpu":
            accelerator = type(get_accelerator())
            accelerator.Event = accelerator.Stream = _Idle
            accelerator.current_stream = accelerator.default_stream = _Idle
            torch.Tensor.record_stream = _Idle.query  # type: ignore[assignment,method-assign]

    def start(self) -> None:
        if self.rank.group.device.type == "cpu":
            self.engine.optimizer.reduce_and_partition_stream = _Idle()

    def evidence(self) -> Iterator[Claim]:
        from dsparity.capture import engine_state

        names = {type(one).__name__ for one in (self.engine.optimizer, engine_state.basic_optimizer(self.engine))}
        yield Claim.of("the optimizer is Reflow's", all("Reflow" in name for name in names), names)


class _Idle:
    """A stream or an event on the CPU, where all work is done by the time that its call returns."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def query(self, *_: Any) -> bool:
        return True

    record = wait = synchronize = wait_event = wait_stream = query


def _adopt(config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
    """Its section only places threads on cores."""
    if config.pop(_KEY, None) is not None:
        fields["loop_options"] = (*fields.get("loop_options", ()), "reflow")


FEATURES = (
    Feature(
        Trait(
            "reflow",
            "Reflow",
            {"loop_options": ("reflow",), "optimizer": {"source": "deepspeed"}},
            "optimizer",
            "stage3 bf16|fp16 cpu-optimizer|cpu-both",
            only_with=_PARTNERS,
            tried_with=tuple(
                f"stage3 cpu-optimizer {more}"
                for more in ("bf16", "bf16 accumulation clipping", "bf16 resume", "fp16 overflow")
            ),
        ),
        hooks=Reflow,
        config={_KEY: {}},
        adopt=_adopt,
        requires=needs_key("reflow"),
        accommodations=lambda _, device: (
            ["Reflow is given streams and events that have nothing to wait for"] if device == "cpu" else []
        ),
        exempt=(Invariant.USUAL_OPTIMIZER,),
    ),
)
