"""What `overlap_comm` and `pin_memory` are seen to do, on a device that has streams and memory of its own."""

from collections.abc import Iterator

from dsparity.capture.internals import Internals
from dsparity.schemas.verdict import Effect
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature
from dsparity.training.features.zero.effects import FEW

_REDUCTIONS = ("all_reduce", "reduce", "reduce_scatter")
#: The others take over the reduction or the offload, with streams and buffers of their own.
_PLAIN_OPTIMIZERS = ("DeepSpeedZeroOptimizer", "DeepSpeedZeroOptimizer_Stage3")
internals = Internals(__name__, shard="ds_tensor")


class GpuEffects(Hooks):
    def begin_judged_run(self) -> None:
        import torch

        self._backward: set[int] = set()
        for parameter in self.rank.parameters.values() if self.rank.group.device.type != "cpu" else ():
            if parameter.requires_grad:
                parameter.register_hook(lambda _: self._backward.add(torch.accelerator.current_stream().stream_id))

    def evidence(self) -> Iterator[Effect]:
        if self._backward:
            is_plain = type(self.engine.optimizer).__name__ in _PLAIN_OPTIMIZERS and not self.training.pipeline
            yield from self._of_overlap(is_plain)
            yield from self._of_pinning(is_plain)

    @property
    def _is_plain_loop(self) -> bool:
        return set(self.training.loop_options) <= {"prefetched"}

    def _of_overlap(self, is_plain: bool) -> Iterator[Effect]:
        section = self.rank.config["zero_optimization"]
        collectives = (one for step in self.rank.collectives for one in step)
        streams = {one.stream for one in collectives if one.operation in _REDUCTIONS and one.elements > FEW}
        overlaps = section.get("overlap_comm", self.training.stage == 3)
        if streams and (overlaps or "overlap_comm" in section):
            yield Effect(
                option="zero_optimization.overlap_comm",
                statement=f"gradients were reduced {'beside' if overlaps else 'on'} the stream that made them",
                shown=bool(streams - self._backward) == overlaps,
                required=is_plain and overlaps and self.rank.group.size > 1 and self._is_plain_loop,
            )

    def _of_pinning(self, is_plain: bool) -> Iterator[Effect]:
        from dsparity.capture import engine_state

        held = {}
        if self.training.offload_optimizer == "cpu":
            masters = engine_state.basic_optimizer(self.engine).state
            held["offload_optimizer"] = [one for master in masters for one in (master, master.grad) if one is not None]
        if self.training.offload_parameters == "cpu":
            held["offload_param"] = [internals.read(one, "shard") for one in self.rank.parameters.values()]
        for name, tensors in held.items():
            pins = self.rank.config["zero_optimization"][name]["pin_memory"]
            yield Effect(
                option=f"zero_optimization.{name}.pin_memory",
                statement=f"`{name}` keeps its tensors in {'pinned' if pins else 'pageable'} memory",
                shown=any(one.is_pinned() for one in tensors) == pins,
                required=is_plain and bool(tensors) and self._is_plain_loop,
            )


FEATURES = (Feature(when=lambda training: training.stage > 0 and not training.compiles, hooks=GpuEffects),)
