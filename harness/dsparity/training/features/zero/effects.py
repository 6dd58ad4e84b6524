"""What ZeRO's options are seen to do. Most leave the numbers alone, so an engine that ignored one would pass."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.capture.internals import Internals
from dsparity.meters.traffic import Collective
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.verdict import Effect
from dsparity.training.features.expectations import Invariant
from dsparity.training.features.hooks import Hooks, Result
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor

#: A smaller collective carries a norm or a flag.
FEW = 8
#: By option, the attributes in which ZeRO's optimizers keep it.
_KEPT: dict[str, str | tuple[str, ...]] = {
    **{key: key for key in ("overlap_comm", "reduce_scatter", "contiguous_gradients", "ignore_unused_parameters")},
    **{key: key for key in ("allgather_bucket_size", "use_multi_rank_bucket_allreduce", "enable_sanity_checks")},
    **{key: key for key in ("gradient_predivide_factor", "retain_gpu_grad_partition_until_step")},
    "reduce_bucket_size": "reduce_bucket_size",
    "pin_memory": ("cpu_offload_pin_memory", "offload_optimizer_pin_memory"),
    "immediate_grad_update": "immediate_grad_update",
}
internals = Internals(__name__, sub_groups="fp32_partitioned_groups_flat", **_KEPT)


class ZeroEffects(Hooks):
    def begin_judged_run(self) -> None:
        self._section = self.rank.config["zero_optimization"]
        self._trained = [one for one in self.rank.parameters.values() if one.requires_grad]
        self._sizes = [getattr(one, "ds_numel", one.numel()) for one in self._trained]
        self._overlapped = self._stayed = False
        if self.training.stage == 1 and self._given("overlap_comm") and not self.training.compiles:
            for parameter in self._trained:
                parameter.register_hook(self._look_for_overlap)

    def saw_step(self, results: list[Result]) -> None:
        self._stayed |= bool(results) and any(parameter.numel() for parameter in self._trained)

    def evidence(self) -> Iterator[Effect]:
        yield from self._kept()
        yield from self._at_stage_3() if self.training.stage == 3 else self._of_flat_buffers()
        if self.rank.collectives and self.rank.group.size > 1 and Invariant.WHOLE_MODEL not in self.exempt:
            yield from self._of_reductions()
            yield from self._of_gathers()

    def _kept(self) -> Iterator[Effect]:
        """That an option reached the optimizer, which is all that can be seen of some."""
        for key, value in self.training.settings.items():
            leaf = key.rpartition(".")[2]
            forced = leaf == "contiguous_gradients" and self.training.offload_optimizer
            if leaf in _KEPT and not forced and "offload_param" not in key:
                with contextlib.suppress(HarnessError):  # this stage has no use for it
                    shown = internals.read(self.engine.optimizer, leaf) == value
                    yield Effect(option="", statement=f"the optimizer was given `{leaf}`", shown=shown, required=True)

    def _of_flat_buffers(self) -> Iterator[Effect]:
        places = [(one.untyped_storage().data_ptr(), one.storage_offset()) for one in self._trained]
        if self._given("round_robin_gradients"):
            flats = [[offset for flat, offset in places if flat == one] for one in dict(places)]
            reordered, ranks = any(offsets != sorted(offsets) for offsets in flats), self.rank.group.size
            required = self._is_zeros_own and ranks > 1 and max(map(len, flats)) > ranks and not self.training.pipeline
            yield _effect("round_robin_gradients", "the parameters lie in another order", reordered, required)
        if self._given("parameter_alignment"):
            aligned = all(one.storage_offset() * one.element_size() % 16 == 0 for one in self._trained)
            yield _effect("parameter_alignment", "each parameter starts on 16 bytes", aligned, self._is_zeros_own)
        if self._given("compute_grad_norm") is False:
            unknown = not self.engine.get_global_grad_norm()
            yield _effect("compute_grad_norm", "the gradients' norm is not computed", unknown, self._is_zeros_own)

    def _at_stage_3(self) -> Iterator[Effect]:
        from deepspeed import utils

        if (size := self._given("sub_group_size")) is not None:
            optimizer = self.engine.optimizer
            split = len(internals.read(optimizer, "sub_groups")) > len(optimizer.param_groups)
            required = sum(self._sizes) > 2 * (size * self.rank.group.size + max(self._sizes))
            yield _effect("sub_group_size", "the optimizer steps in sub-groups", split, required)
        if threshold := self._given("stage3_param_persistence_threshold"):
            required = min(self._sizes) <= threshold and not (self.training.compiles or self.training.swaps)
            yield _effect(
                "stage3_param_persistence_threshold", "small parameters stay gathered", self._stayed, required
            )
        for key in ("leaf_module.name_suffixes", "stage3_module_granularity_threshold"):
            if self._given(key):
                leaves = any(map(utils.z3_leaf_module, self.rank.model.modules()))
                yield _effect(key, "a module is gathered as a whole", leaves, self.training.model.kind == "blocks")

    def _of_reductions(self) -> Iterator[Effect]:
        """Stage 1 in bf16 with fp32 gradients has an optimizer of its own, which reduces them all at once."""
        bucket, total, largest = self._section["reduce_bucket_size"], sum(self._sizes), max(self._sizes)
        reductions = [one for step in self.rank.collectives for one in self._reductions(step)]
        if not reductions:
            return
        most, operations = max(one.elements for one in reductions), {one.operation for one in reductions}
        # A bucket may be sent with one tensor too many, and each tensor is padded to the ranks.
        full = bucket + largest + len(self._sizes) * self.rank.group.size
        required = self._is_zeros_own and total > 2 * full
        if bucket < total:
            yield _effect(
                "reduce_bucket_size",
                "a full bucket was reduced ahead of the rest",
                most <= min(full, total - 1),
                required,
            )
        else:
            yield _effect("reduce_bucket_size", "one bucket held most of the gradients", most > total / 2)
        if self.training.stage == 1 and self._given("overlap_comm"):
            late = {"unmanaged-accumulation", "coalesced-reduction"}.intersection(self.training.loop_options)
            yield _effect(
                "overlap_comm", "gradients were reduced during backward", self._overlapped, required and not late
            )
        if self.training.stage == 3 and self._given("reduce_scatter") is False:
            required = self._section.get("contiguous_gradients", True) and largest < bucket
            yield _effect("reduce_scatter", "gradients were all-reduced", "all_reduce" in operations, required)
        if self.training.stage < 3 and self._given("use_multi_rank_bucket_allreduce") is False:
            required = self._is_zeros_own and all(
                self._section.get(key, True) for key in ("contiguous_gradients", "reduce_scatter")
            )
            statement = "gradients were reduced to their owners"
            yield _effect("use_multi_rank_bucket_allreduce", statement, "reduce" in operations, required)

    def _of_gathers(self) -> Iterator[Effect]:
        step = self.rank.collectives[-1]
        gathers = [one for one in step if one.operation == "all_gather" and one.elements > FEW]
        gathered, total = sum(one.elements for one in gathers), sum(self._sizes)
        if self.training.stage < 3 and (size := self._given("allgather_bucket_size")):
            small = bool(gathers) and max(one.elements for one in gathers) <= 2 * size < total
            yield _effect("allgather_bucket_size", "the weights were gathered in buckets", small)
        if self.training.stage < 3:
            return
        passes, by_reduction = self.training.accumulation, self._given("stage3_use_all_reduce_for_fetch_params")
        if by_reduction:
            gradients = 0 if self._section.get("reduce_scatter", True) else total * passes
            fetched = sum(one.elements for one in step if one.operation == "all_reduce") - gradients
            # A module of one parameter is all-gathered whatever the option says.
            required = self.training.model.kind in ("mlp", "blocks") and not gradients
            statement = "parameters were fetched by all-reduce"
            yield _effect("stage3_use_all_reduce_for_fetch_params", statement, fetched > total / 2, required)
        if self._given("zero_hpz_partition_size"):
            nearby = any(one.ranks < self.rank.group.size for one in gathers)
            yield _effect("zero_hpz_partition_size", "backward gathered from a smaller group", nearby, True)
        keys = ("stage3_max_live_parameters", "stage3_max_reuse_distance")
        if all((self._given(key) or 0) > 2 * total for key in keys):
            once = not by_reduction and gathered < 1.5 * total * passes
            required = not (by_reduction or self.training.loop_options)  # which may add forward passes
            for key in keys:
                yield _effect(key, "parameters were kept from forward to backward", once, required)

    def _look_for_overlap(self, _gradient: Tensor) -> None:
        self._overlapped |= any(self._reductions(self.rank.collectives[-1]))

    def _reductions(self, collectives: list[Collective]) -> list[Collective]:
        fetches = self._given("stage3_use_all_reduce_for_fetch_params")
        operations = ("reduce_scatter",) if fetches else ("reduce_scatter", "all_reduce", "reduce")
        return [one for one in collectives if one.operation in operations and one.elements > FEW]

    def _given(self, key: str) -> Any:
        return self.training.settings.get(f"zero_optimization.{key}")

    @property
    def _is_zeros_own(self) -> bool:
        return type(self.engine.optimizer).__name__ != "BF16_Optimizer"


def _effect(key: str, statement: str, shown: bool, required: bool = False) -> Effect:
    return Effect(option=f"zero_optimization.{key}", statement=statement, shown=shown, required=bool(required))


FEATURES = (Feature(when=lambda training: training.stage > 0, hooks=ZeroEffects),)
