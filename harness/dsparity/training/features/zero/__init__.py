"""ZeRO's stages, of which 0 is plain data parallelism."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.capture.internals import Internals
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.training import Training
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Drop, Feature, Result, Rule
from dsparity.training.features.zero import laws, options

if TYPE_CHECKING:
    from torch import Tensor

#: A shard may exceed an even share by this much, for padding.
_PADDING = 1.1

internals = Internals(__name__, shard_size="ds_tensor.ds_numel")


class Zero(Feature):
    traits = options.TRAITS
    refusals = options.REFUSALS

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._stage, self._count = training.stage, training.model.parameters
        self._watches_gradients = self._released = False
        self._had_gradient: set[int] = set()
        self._resident = 0

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        # The defaults suit billions of parameters: they would take gigabytes here, and never partition a small model.
        bucket = self._count // 4 // 64 * 64
        section = {"stage": self._stage, "reduce_bucket_size": bucket, "allgather_bucket_size": self._count // 2 * 2}
        if self._stage == 3:
            section |= {
                "stage3_prefetch_bucket_size": bucket,
                "stage3_param_persistence_threshold": 0,
                "stage3_max_live_parameters": 2 * bucket,
                "stage3_max_reuse_distance": 0,
            }
        config["zero_optimization"] |= section

    def drops(self) -> Iterator[Drop]:
        if self._stage:  # one down at a time, so that what is left is the lowest stage that fails
            yield f"stage {self._stage}", {"stage": self._stage - 1}

    def start(self) -> None:
        self.rank.gathers_layers = self._stage == 3 and not self.training.compiles  # a hook would recompile the model

    def begin_judged_run(self) -> None:
        trained = [parameter for parameter in self.rank.parameters.values() if parameter.requires_grad]
        if self._stage == 2 and self.rank.group.size > 1 and Rule.GRADIENTS_RELEASED not in self.waived:
            # A gradient is held until its bucket is full.
            sizes, bucket = (
                [one.numel() for one in trained],
                self.rank.config["zero_optimization"]["reduce_bucket_size"],
            )
            self._watches_gradients = bucket + 2 * max(sizes) <= sum(sizes)
        for parameter in trained if self._watches_gradients else ():
            parameter.register_hook(self._look_at_gradients)

    def saw_step(self, results: list[Result]) -> None:
        self._had_gradient.clear()
        persistent = self.rank.config["zero_optimization"].get("stage3_param_persistence_threshold", 0)
        sizes = [parameter.numel() for parameter in self.rank.parameters.values()]
        self._resident = max(self._resident, sum(size for size in sizes if size > persistent))

    def proofs(self) -> Iterator[Claim]:
        from dsparity.capture import engine_state

        rank, stage, keys = self.rank, self._stage, algorithm_of(self.training.optimizer).moments
        ranks, found = rank.group.size, rank.engine.zero_optimization_stage()
        sizes = {name: getattr(one, "ds_numel", one.numel()) for name, one in rank.parameters.items()}
        even = sum(size / rank.sharers.get(name, ranks) for name, size in sizes.items())
        share, part = even * _PADDING + len(sizes), "its share" if rank.sharers else f"1/{ranks}"
        yield Claim.of(f"the engine is at stage {stage}", found == stage, f"stage {int(found)}")
        known = bool(rank.sharers) or Rule.WHOLE_MODEL not in self.waived
        if stage >= 1 and keys and known and Rule.STATE_IN_MEMORY not in self.waived:
            held = sum(moment.numel() for moment in engine_state.first_moments(rank.engine, keys))
            yield Claim.of(f"a rank holds {part} of the optimizer state", 0 < held <= share, self._of_all(held))
        if self._watches_gradients:
            # The rank that owns the last layers keeps theirs, and may have nothing to release before backward ends.
            released = rank.group.any(self._released)
            yield Claim.of("other ranks' gradients are released during backward", released, "all of them kept")
        if stage == 3 and found == 3:
            held = sum(internals.read(parameter, "shard_size") for parameter in rank.parameters.values())
            yield Claim.of(f"a rank holds {part} of the parameters", held <= share, self._of_all(held))
            if Rule.PARAMETERS_RELEASED not in self.waived:
                statement = "no parameter stays gathered between steps"
                yield Claim.of(statement, self._resident == 0, self._of_all(self._resident))

    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        if Rule.WHOLE_MODEL in self.waived:
            return
        if Rule.GRADIENTS_REDUCED not in self.waived:
            yield Claim.of("every gradient crosses the wire", traffic.reduced() >= traffic.gradient_elements, traffic)
        if self._stage >= 1:
            by_reduction = self.training.settings.get("zero_optimization.stage3_use_all_reduce_for_fetch_params")
            gathered = traffic.elements("all_gather", "broadcast", *(["all_reduce"] if by_reduction else []))
            enough = gathered >= traffic.gradient_elements / traffic.ranks
            yield Claim.of("the weights are gathered from their shards", enough, traffic)

    def ratios(self, metrics: Metrics, ranks: int) -> dict[str, float]:
        return {} if Rule.WHOLE_MODEL in self.waived else laws.ratios(self.training, metrics, [(self._count, ranks)])

    def broken_bounds(self, metrics: Metrics, config: dict[str, Any]) -> Iterator[Fault]:
        if self._stage == 3 and Rule.PARAMETERS_RELEASED not in self.waived:
            groups = 1 + (Rule.WHOLE_MODEL in self.waived)
            faults = laws.broken_at_stage_3(self.training, metrics, config["zero_optimization"], groups)
            in_buckets = Rule.GRADIENTS_REDUCED not in self.waived
            yield from (fault for fault in faults if in_buckets or fault.symptom != "small-buckets")

    def _look_at_gradients(self, _gradient: Tensor) -> None:
        holding = {index for index, parameter in enumerate(self.rank.parameters.values()) if parameter.grad is not None}
        self._released |= bool(self._had_gradient - holding)
        self._had_gradient = holding

    def _of_all(self, elements: int) -> str:
        return f"{elements:,} of {self._count:,} elements"
