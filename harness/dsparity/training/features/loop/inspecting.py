"""What frameworks and callbacks ask of a live engine. Each question must have its answer, and change nothing."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import Batch
from dsparity.schemas.trait import KNOWN_DEFECT, awkward_option, loop_option
from dsparity.schemas.verdict import Effect
from dsparity.training.features.hooks import Hooks, MicroBatch, Result, Step
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor

#: Each kind of optimizer wrapper and of engine answers with code of its own.
_ENGINES = (
    *("stage0", "stage0 bf16", "stage0 fp16", "stage0 fp16 deepspeed-adam", "stage1 bf16 fp32-accumulation"),
    *("stage2 odd-sizes groups", "stage2 bf16 cpu-optimizer", "stage3 odd-sizes groups", "stage3 bf16 cpu-both"),
    *("stage2 experts", "stage1 bf16 fp32-accumulation experts", "stage3 autoep"),
    *("stage1 accumulation pipeline", "stage1 autotp", "stage2 ulysses"),
)


class Asking(Hooks, abc.ABC):
    option: str

    def start(self) -> None:
        self._answered: dict[str, bool] = {}

    def step(self, inner: Step) -> Step:
        from dsparity.capture import engine_state

        def and_then_ask(micro_batches: list[Batch]) -> list[Result]:
            results = inner(micro_batches)
            for statement, holds in self.questions().items() if engine_state.has_stepped(self.engine) else ():
                try:
                    answered = holds()
                except (AttributeError, TypeError):  # as a crash, it would hide the other answers
                    answered = False
                self._answered[statement] = answered and self._answered.get(statement, True)
            return results

        return and_then_ask

    def evidence(self) -> Iterator[Effect]:
        for statement in self.questions():
            shown = not self.rank.group.any(not self._answered.get(statement))
            yield Effect(option=self.option, statement=statement, shown=shown, required=True)

    @abc.abstractmethod
    def questions(self) -> dict[str, Callable[[], bool]]:
        """By what each should show."""


class Inspected(Asking):
    option = "inspected"

    def questions(self) -> dict[str, Callable[[], bool]]:
        from dsparity.capture import engine_state

        engine, wrapper, basic = self.engine, self.engine.optimizer, engine_state.basic_optimizer(self.engine)
        return {
            "`optimizer.state` has the optimizer's state": lambda: len(wrapper.state) == len(basic.state),
            "`optimizer.param_groups` are the optimizer's own": lambda: wrapper.param_groups is basic.param_groups,
            "`optimizer.state_dict` answers": lambda: bool(wrapper.state_dict()),
            "`get_lr` gives each group's rate": lambda: engine.get_lr() == [one["lr"] for one in basic.param_groups],
            "the engine can be printed": lambda: bool(repr(engine)),
            "`safe_get_full_fp32_param` gives what the optimizer steps": self._gives_masters,
        }

    def _gives_masters(self) -> bool:
        from deepspeed.utils import safe_get_full_fp32_param

        from dsparity.capture import shards

        agrees = True
        for shard in shards.of(self.engine) if shards.is_known(self.engine) and shards.is_sharded(self.engine) else ():
            if shards.size(shard.parameter):
                own = safe_get_full_fp32_param(shard.parameter).flatten()[shard.span.start :][: shard.span.count]
                agrees &= not shard.is_in_memory or own.cpu().equal(shard.cut(shard.master).float().cpu())
        return agrees


class StepsCounted(Asking):
    """Trainers move a schedule, log or save only after a step that the engine says it has applied."""

    option = "steps-counted"

    def start(self) -> None:
        super().start()
        self._counts, self._agrees = self._counted(), True

    def micro_batch(self, inner: MicroBatch) -> MicroBatch:
        def asking_first(batch: Batch, last: bool) -> tuple[Tensor, Result]:
            self._ask()
            return inner(batch, last)

        return asking_first

    def leap(self) -> None:
        self._counts = self._counted()

    def questions(self) -> dict[str, Callable[[], bool]]:
        return {"`was_step_applied` tells an update from any other call of `step`": self._ask}

    def _ask(self) -> bool:
        (calls, updates), self._counts = self._counts, self._counted()
        if self._counts[0] > calls:
            self._agrees &= self.engine.was_step_applied() == (self._counts[1] > updates)
        return self._agrees

    def _counted(self) -> tuple[int, int]:
        return self.engine.micro_steps, self.engine.global_steps - self.engine.skipped_steps


class BatchInfo(Asking):
    option = "batch-info"

    def questions(self) -> dict[str, Callable[[], bool]]:
        engine = self.engine
        sizes = engine.train_batch_size(), engine.train_micro_batch_size_per_gpu(), self.training.accumulation
        return {"`get_batch_info` gives the batch's sizes": lambda: tuple(engine.get_batch_info()) == sizes}


class Copied(Asking):
    """As for an average of the weights, or a reference model."""

    option = "copied"

    def questions(self) -> dict[str, Callable[[], bool]]:
        return {"a deep copy of the model has its weights": self._copies}

    def _copies(self) -> bool:
        import deepspeed

        model: Any = self.engine.module
        with deepspeed.zero.GatheredParameters(list(model.parameters())):
            pairs = zip(copy.deepcopy(model).parameters(), model.parameters(), strict=True)
            return all(one is not own and one.equal(own) for one, own in pairs)


FEATURES = (
    Feature(
        awkward_option("inspected", "the engine and its optimizer questioned between steps", *_ENGINES),
        clashes={"round-robin inspected": KNOWN_DEFECT},
        hooks=Inspected,
    ),
    Feature(
        awkward_option(
            "steps-counted",
            "the engine asked whether it has stepped",
            *("stage0 accumulation", "stage2 fp16 accumulation overflow", "stage3 fp16 accumulation overflow"),
        ),
        hooks=StepsCounted,
    ),
    Feature(
        loop_option("batch-info", "the batch's sizes read", excluded=KNOWN_DEFECT, tried_with=("stage2",)),
        hooks=BatchInfo,
    ),
    Feature(
        awkward_option(
            "copied",
            "the model copied between steps",
            *("stage2 bf16", "stage3", "stage3 zero-init", "stage3 leaf-modules"),
            any_model=False,
        ),
        hooks=Copied,
    ),
)
