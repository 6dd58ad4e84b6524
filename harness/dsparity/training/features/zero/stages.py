"""ZeRO's stages, of which 0 is plain data parallelism."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from dsparity.capture.internals import Internals
from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.training import Training
from dsparity.schemas.trait import Trait, zero
from dsparity.schemas.verdict import Claim
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Hooks, Result
from dsparity.training.features.spec import Feature, always
from dsparity.training.features.zero import costs

if TYPE_CHECKING:
    from torch import Tensor

#: A shard may exceed an even share by this much, for padding.
_PADDING = 1.1
internals = Internals(__name__, shard_size="ds_tensor.ds_numel")


class Partitions(Hooks):
    _watches_gradients = _released = False
    _had_gradient: frozenset[int] = frozenset()
    _resident = 0

    def begin_judged_run(self) -> None:
        trained = [parameter for parameter in self.rank.parameters.values() if parameter.requires_grad]
        if self.training.stage == 2 and self.rank.group.size > 1 and Invariant.GRADIENTS_RELEASED not in self.exempt:
            # A gradient is held until its bucket is full.
            sizes, bucket = (
                [one.numel() for one in trained],
                self.rank.config["zero_optimization"]["reduce_bucket_size"],
            )
            self._watches_gradients = bucket + 2 * max(sizes) <= sum(sizes)
        for parameter in trained if self._watches_gradients else ():
            parameter.register_hook(self._look_at_gradients)

    def saw_step(self, results: list[Result]) -> None:
        self._had_gradient = frozenset()
        persistent = self.rank.config["zero_optimization"].get("stage3_param_persistence_threshold", 0)
        sizes = [parameter.numel() for parameter in self.rank.parameters.values()]
        self._resident = max(self._resident, sum(size for size in sizes if size > persistent))

    def evidence(self) -> Iterator[Claim]:
        from dsparity.capture import engine_state

        rank, stage, keys = self.rank, self.training.stage, self.rank.moments
        ranks, found = rank.group.size, rank.engine.zero_optimization_stage()
        sizes = {name: getattr(one, "ds_numel", one.numel()) for name, one in rank.parameters.items()}
        even = sum(size / rank.sharers.get(name, ranks) for name, size in sizes.items())
        share, part = even * _PADDING + len(sizes), "its share" if rank.sharers else f"1/{ranks}"
        yield Claim.of(f"the engine is at stage {stage}", found == stage, f"stage {int(found)}")
        known = bool(rank.sharers) or Invariant.WHOLE_MODEL not in self.exempt
        if stage >= 1 and keys and known and Invariant.STATE_IN_MEMORY not in self.exempt:
            held = sum(moment.numel() for moment in engine_state.first_moments(rank.engine, keys))
            yield Claim.of(f"a rank holds {part} of the optimizer state", 0 < held <= share, self._of_all(held))
        if self._watches_gradients:
            # The rank that owns the last layers keeps theirs, and may have nothing to release before backward ends.
            released = rank.group.any(self._released)
            yield Claim.of("other ranks' gradients are released during backward", released, "all of them kept")
        if stage == 3 and found == 3:
            held = sum(internals.read(parameter, "shard_size") for parameter in rank.parameters.values())
            yield Claim.of(f"a rank holds {part} of the parameters", held <= share, self._of_all(held))
            if Invariant.PARAMETERS_RELEASED not in self.exempt:
                statement = "no parameter stays gathered between steps"
                yield Claim.of(statement, self._resident == 0, self._of_all(self._resident))

    def _look_at_gradients(self, _gradient: Tensor) -> None:
        holding = {index for index, parameter in enumerate(self.rank.parameters.values()) if parameter.grad is not None}
        self._released |= bool(self._had_gradient - holding)
        self._had_gradient = frozenset(holding)

    def _of_all(self, elements: int) -> str:
        return f"{elements:,} of {self.training.model.parameters:,} elements"


class StageCosts(Expects):
    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        if Invariant.WHOLE_MODEL in self.exempt:
            return
        if Invariant.GRADIENTS_REDUCED not in self.exempt:
            yield Claim.of("every gradient crosses the wire", traffic.reduced() >= traffic.gradient_elements, traffic)
        if self.training.stage >= 1:
            by_reduction = self.training.settings.get("zero_optimization.stage3_use_all_reduce_for_fetch_params")
            gathered = traffic.elements("all_gather", "broadcast", *(["all_reduce"] if by_reduction else []))
            enough = gathered >= traffic.gradient_elements / traffic.ranks
            yield Claim.of("the weights are gathered from their shards", enough, traffic)

    def ratios(self, metrics: Metrics, ranks: int) -> dict[str, float]:
        return (
            {}
            if Invariant.WHOLE_MODEL in self.exempt
            else costs.ratios(self.training, metrics, [(self.training.model.parameters, ranks)])
        )

    def cost_faults(self, metrics: Metrics, config: dict[str, Any]) -> Iterator[Fault]:
        if self.training.stage == 3 and Invariant.PARAMETERS_RELEASED not in self.exempt:
            groups = 1 + (Invariant.WHOLE_MODEL in self.exempt)
            faults = costs.broken_at_stage_3(self.training, metrics, config["zero_optimization"], groups)
            in_buckets = Invariant.GRADIENTS_REDUCED not in self.exempt
            yield from (fault for fault in faults if in_buckets or fault.symptom != "small-buckets")


def _config(training: Training, ranks: int) -> dict[str, JsonValue]:
    """The defaults suit billions of parameters: they would take gigabytes here, and never partition a small model."""
    count = training.model.parameters
    bucket = count // 4 // 64 * 64
    config = zero(stage=training.stage, reduce_bucket_size=bucket, allgather_bucket_size=count // 2 * 2)
    if training.stage == 3:
        config |= zero(stage3_prefetch_bucket_size=bucket, stage3_param_persistence_threshold=0)
        config |= zero(stage3_max_live_parameters=2 * bucket, stage3_max_reuse_distance=0)
    return config


FEATURES = (
    Feature(
        when=always,
        related=tuple(Trait(f"stage{stage}", f"stage {stage}", {"stage": stage}, "stage") for stage in range(4)),
        hooks=Partitions,
        expects=StageCosts,
        config=_config,
    ),
)
