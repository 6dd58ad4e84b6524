"""What loops do between one step and the next. None of it may change the training."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.errors import Unsupported
from dsparity.schemas.trait import RECENT, ZERO, awkward_option, loop_option
from dsparity.schemas.verdict import Effect
from dsparity.training.features.feature import Feature
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from dsparity.parity.replay import Batch


class ZeroGrad(Feature):
    option = "zero-grad"
    traits = (loop_option(option, "a needless zero_grad"),)

    def before_step(self, batch: Batch) -> None:
        self.rank.engine.optimizer.zero_grad()
        self.rank.engine.zero_grad()


class Evaluation(Feature):
    option = "evaluation"
    traits = (loop_option(option, "evaluation between steps", tried_with=("stage3",)),)
    #: The name in torch of what it runs inside.
    mode = "no_grad"

    def before_step(self, batch: Batch) -> None:
        import torch

        engine = self.rank.engine
        if self.training.model.kind != "user":  # whose inputs need not all go by row
            batch = {name: value[:1] if value.dim() else value for name, value in batch.items()}
        engine.eval()
        with getattr(torch, self.mode)():
            engine(**batch)
        engine.train()


class InferenceMode(Evaluation):
    option, mode = "inference-mode", "inference_mode"
    traits = awkward_option(
        option,
        "evaluation under inference_mode between steps",
        "stage3",
        "stage3 persistence",
        "stage3 accumulation",
        "stage3 accumulation everything-kept inference-mode resampling",
    )


class EmptyCache(Feature):
    option = "empty-cache"
    traits = (loop_option(option, "empty_partition_cache between steps", needs="stage3"),)
    _left = 0

    def before_step(self, batch: Batch) -> None:
        self.rank.engine.empty_partition_cache()
        if self.rank.collectives:  # which only the judged run has
            self._left += sum(parameter.numel() for parameter in self.rank.parameters.values())

    def effects(self) -> Iterator[Effect]:
        kept = self.training.settings.get("zero_optimization.stage3_param_persistence_threshold")
        shown = bool(kept and self.rank.collectives and not self._left)
        statement = "no parameter is gathered after it"
        yield Effect(option=self.option, statement=statement, shown=shown, owed=self._left > 0)


class OffloadStates(Feature):
    option = "offload-states"
    traits = (
        loop_option(
            option,
            "state offloaded and reloaded between steps",
            excluded=RECENT,
            tried_with=(
                *(f"stage{stage} bf16 deepspeed-adam" for stage in (1, 2, 3)),
                *(f"stage{stage} {more} deepspeed-adam" for stage in (2, 3) for more in ("", "frozen")),
            ),
        ),
    )
    needs_zero = True
    _moved: bool | None = None

    def require(self, tree: Tree) -> None:
        marks.require_engine_method(tree, "offload_states")
        if self.training.stage < 3 and not tree.mentions("runtime/zero/stage_1_and_2.py", "def offload_states("):
            raise Unsupported("this DeepSpeed has `offload_states` at stage 3 only")

    def before_step(self, batch: Batch) -> None:
        from dsparity.capture import engine_state

        if engine_state.has_stepped(self.rank.engine):
            before = self._addresses()
            self.rank.engine.offload_states(**self.arguments())
            self._moved = self._moved or before.isdisjoint(self._addresses())  # on CPU, only the first time
            self.rank.engine.reload_states()

    def arguments(self) -> dict[str, Any]:
        return {}

    def effects(self) -> Iterator[Effect]:
        owed = self._moved is not None and not self.training.offload_parameters
        statement = "the weights move to another buffer"
        yield Effect(option=self.option, statement=statement, shown=bool(self._moved), owed=owed)

    def _addresses(self) -> set[int]:
        trained = (one for one in self.rank.parameters.values() if one.requires_grad)
        return {getattr(one, "ds_tensor", one).data_ptr() for one in trained} - {0}


class OffloadSomeStates(OffloadStates):
    """Another part in each step, as RLHF frameworks offload what the next phase can do without."""

    option = "offload-some-states"
    traits = awkward_option(
        option,
        "a part of the state offloaded, unpinned, and reloaded between steps",
        *(f"stage{stage} {more} deepspeed-adam" for stage in (2, 3) for more in ("bf16", "accumulation")),
        "stage3 bf16 cpu-optimizer deepspeed-adam",
        needs=f"{ZERO} deepspeed-adam",
    )

    def arguments(self) -> dict[str, Any]:
        from deepspeed.runtime.zero.offload_config import OffloadStateTypeEnum

        kinds, step = list(OffloadStateTypeEnum), self.rank.engine.global_steps
        return {"include": kinds[step % 2 :: 2], "pin_memory": False, "non_blocking": step > 2}

    def effects(self) -> Iterator[Effect]:
        """On a CPU, what is not pinned stays where it is."""
        return (one.replace(owed=one.owed and self.rank.group.device.type != "cpu") for one in super().effects())


class AbandonedForward(Feature):
    option = "abandoned-forward"
    traits = awkward_option(option, "a forward pass whose loss is dropped")

    def before_step(self, batch: Batch) -> None:
        self.rank.engine(**batch)


class Gathering(Feature):
    option = "gathering"
    traits = awkward_option(option, "all weights gathered between steps", "stage3")
    _whole = True

    def before_step(self, batch: Batch) -> None:
        import deepspeed

        first, *others = self.rank.model.parameters()
        for given, parameters in ((first, [first]), (iter(others), others)):
            with deepspeed.zero.GatheredParameters(given):
                self._whole &= all(one.shape == getattr(one, "ds_shape", one.shape) for one in parameters)

    def effects(self) -> Iterator[Effect]:
        statement = "GatheredParameters makes one weight whole, and also many"
        yield Effect(option=self.option, statement=statement, shown=self._whole, owed=True)


class ModifiedOnOneRank(Feature):
    option = "modified-on-one-rank"
    traits = awkward_option(
        option,
        "the last rank's weights sent to the others between steps, through `modifier_rank`",
        *("stage3", "stage3 odd-sizes persistence", "stage3 bf16 cpu-both", "stage3 bf16 hpz"),
        needs="stage3",
        any_model=False,
    )

    def before_step(self, batch: Batch) -> None:
        import deepspeed

        parameters, group = list(self.rank.model.parameters()), self.rank.group
        with deepspeed.zero.GatheredParameters(parameters, modifier_rank=group.size - 1):
            for parameter in parameters if group.rank < group.size - 1 else ():
                parameter.data.zero_()


class Reloading(Feature):
    option = "reloading"
    traits = awkward_option(option, "a checkpoint saved and loaded between steps")
    needs_shared_folder = True

    def start(self) -> None:
        self._folder = str(self.rank.empty_folder("between"))

    def before_step(self, batch: Batch) -> None:
        if (engine := self.rank.engine).global_steps == 2:
            engine.save_checkpoint(self._folder, "step", client_state={})
            engine.load_checkpoint(self._folder, "step")


class Saving(Feature):
    option = "saving"
    traits = awkward_option(
        option,
        "a checkpoint without frozen weights, saved over itself before each early step",
        "stage2 bf16 frozen",
        "stage3 frozen persistence",
        "stage3 cpu-optimizer nvme-optimizer",
    )
    needs_shared_folder = True

    def warm_up_steps(self) -> int:
        return 3

    def start(self) -> None:
        self._folder = str(self.rank.empty_folder("last"))

    def before_step(self, batch: Batch) -> None:
        if (engine := self.rank.engine).global_steps < 3:
            engine.save_checkpoint(self._folder, "step", {}, exclude_frozen_parameters=True)


class Generating(Feature):
    option = "generating"
    traits = awkward_option(
        option,
        "a forward pass under unwrap_model_for_generation between steps",
        "stage3",
        "stage3 accumulation checkpointing",
        "stage3 accumulation everything-kept",
        needs="stage3",
        any_model=False,
    )

    def require(self, tree: Tree) -> None:
        marks.require_name(tree, "runtime/zero/__init__.py", "unwrap_model_for_generation")

    def before_step(self, batch: Batch) -> None:
        import deepspeed
        import torch

        with deepspeed.zero.unwrap_model_for_generation(self.rank.engine), torch.no_grad():
            self.rank.model(**batch)
