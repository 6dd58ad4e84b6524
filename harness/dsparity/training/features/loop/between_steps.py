"""What loops do between one step and the next. None of it may change the training."""

import contextlib
from collections.abc import Iterator
from typing import Any

from dsparity.parity.expectations import Batch
from dsparity.schemas.errors import Unsupported
from dsparity.schemas.training import Training
from dsparity.schemas.trait import RECENT, ZERO, awkward_option, loop_option
from dsparity.schemas.verdict import Effect
from dsparity.training.features.hooks import Hooks, RankState
from dsparity.training.features.spec import Feature, needs_name
from dsparity.versions import marks
from dsparity.versions.tree import Tree


class InferenceMode(Hooks):
    def before_step(self, batch: Batch) -> None:
        import torch

        _evaluate(self.rank, batch, torch.inference_mode())


class Gathering(Hooks):
    _whole = True

    def before_step(self, batch: Batch) -> None:
        import deepspeed

        first, *others = self.rank.model.parameters()
        for given, parameters in ((first, [first]), (iter(others), others)):
            with deepspeed.zero.GatheredParameters(given):
                self._whole &= all(one.shape == getattr(one, "ds_shape", one.shape) for one in parameters)

    def evidence(self) -> Iterator[Effect]:
        statement = "GatheredParameters makes one weight whole, and also many"
        yield Effect(option="gathering", statement=statement, shown=self._whole, required=True)


class ModifiedOnOneRank(Hooks):
    def before_step(self, batch: Batch) -> None:
        import deepspeed

        parameters, group = list(self.rank.model.parameters()), self.rank.group
        with deepspeed.zero.GatheredParameters(parameters, modifier_rank=group.size - 1):
            for parameter in parameters if group.rank < group.size - 1 else ():
                parameter.data.zero_()


class Generating(Hooks):
    def before_step(self, batch: Batch) -> None:
        import deepspeed
        import torch

        with deepspeed.zero.unwrap_model_for_generation(self.engine), torch.no_grad():
            self.rank.model(**batch)


class AbandonedForward(Hooks):
    def before_step(self, batch: Batch) -> None:
        self.engine(**batch)


class LateModule(Hooks):
    def before_step(self, batch: Batch) -> None:
        import torch

        if self.engine.global_steps == 1:
            self.rank.model.add_module("late", late := torch.nn.Identity())
            self.rank.model.register_forward_pre_hook(lambda *_: late(None))


class ZeroGrad(Hooks):
    def before_step(self, batch: Batch) -> None:
        self.engine.optimizer.zero_grad()
        self.engine.zero_grad()


class Evaluation(Hooks):
    def before_step(self, batch: Batch) -> None:
        import torch

        _evaluate(self.rank, batch, torch.no_grad())


class EmptyCache(Hooks):
    _left = 0

    def before_step(self, batch: Batch) -> None:
        self.engine.empty_partition_cache()
        if self.rank.collectives:  # which only the judged run has
            self._left += sum(parameter.numel() for parameter in self.rank.parameters.values())

    def evidence(self) -> Iterator[Effect]:
        kept = self.training.settings.get("zero_optimization.stage3_param_persistence_threshold")
        shown = bool(kept and self.rank.collectives and not self._left)
        statement = "no parameter is gathered after it"
        yield Effect(option="empty-cache", statement=statement, shown=shown, required=self._left > 0)


class OffloadStates(Hooks):
    _moved: bool | None = None
    #: Where the first moments were, each time that all the state had been offloaded.
    _places: frozenset[str] = frozenset()

    def before_step(self, batch: Batch) -> None:
        from dsparity.capture import engine_state

        if engine_state.has_stepped(self.engine):
            before = self._addresses()
            self.engine.offload_states(**self._some() if self.training.has("offload-some-states") else {})
            self._moved = self._moved or before.isdisjoint(self._addresses())  # on CPU, only the first time
            if self.training.has("offload-states"):
                self._places |= {one.device.type for one in engine_state.first_moments(self.engine, self.rank.moments)}
            self.engine.reload_states()

    def evidence(self) -> Iterator[Effect]:
        stays = self.training.has("offload-some-states") and self.rank.group.device.type == "cpu"  # as it is not pinned
        required = self._moved is not None and not (self.training.offload_parameters or stays)
        name = next(filter(self.training.has, ("offload-states", "offload-some-states")))
        yield Effect(
            option=name, statement="the weights move to another buffer", shown=bool(self._moved), required=required
        )
        if self._places and self.rank.group.device.type != "cpu":
            statement = "the optimizer's state leaves the device each time"
            yield Effect(option=name, statement=statement, shown=self._places == {"cpu"}, required=True)

    def _some(self) -> dict[str, Any]:
        """Another part in each step, as RLHF frameworks offload what the next phase can do without."""
        from deepspeed.runtime.zero.offload_config import OffloadStateTypeEnum

        kinds, step = list(OffloadStateTypeEnum), self.engine.global_steps
        return {"include": kinds[step % 2 :: 2], "pin_memory": False, "non_blocking": step > 2}

    def _addresses(self) -> set[int]:
        trained = (one for one in self.rank.parameters.values() if one.requires_grad)
        return {getattr(one, "ds_tensor", one).data_ptr() for one in trained} - {0}


def _evaluate(rank: RankState, batch: Batch, mode: contextlib.AbstractContextManager[Any]) -> None:
    if rank.training.model.kind != "user":  # whose inputs need not all go by row
        batch = {name: value[:1] if value.dim() else value for name, value in batch.items()}
    was_training = rank.engine.module.training
    rank.engine.eval()
    with mode:
        rank.engine(**batch)
    rank.engine.train(was_training)


def _require_offload_states(training: Training, tree: Tree) -> None:
    marks.require_engine_method(tree, "offload_states")
    if training.stage < 3 and not tree.mentions("runtime/zero/stage_1_and_2.py", "def offload_states("):
        raise Unsupported("this DeepSpeed has `offload_states` at stage 3 only")


FEATURES = (
    Feature(
        awkward_option(
            "inference-mode",
            "evaluation under inference_mode between steps",
            "stage3",
            "stage3 persistence",
            "stage3 accumulation",
            "stage3 accumulation everything-kept inference-mode resampling",
        ),
        hooks=InferenceMode,
    ),
    Feature(awkward_option("gathering", "all weights gathered between steps", "stage3"), hooks=Gathering),
    Feature(
        awkward_option(
            "modified-on-one-rank",
            "the last rank's weights sent to the others between steps, through `modifier_rank`",
            *("stage3", "stage3 odd-sizes persistence", "stage3 bf16 cpu-both", "stage3 bf16 hpz"),
            needs="stage3",
            any_model=False,
        ),
        hooks=ModifiedOnOneRank,
    ),
    Feature(
        awkward_option(
            "generating",
            "a forward pass under unwrap_model_for_generation between steps",
            "stage3",
            "stage3 accumulation checkpointing",
            "stage3 accumulation everything-kept",
            needs="stage3",
            any_model=False,
        ),
        hooks=Generating,
        requires=needs_name("runtime/zero/__init__.py", "unwrap_model_for_generation"),
    ),
    Feature(awkward_option("abandoned-forward", "a forward pass whose loss is dropped"), hooks=AbandonedForward),
    Feature(awkward_option("late-module", "a module attached after the first step", "stage3"), hooks=LateModule),
    Feature(loop_option("zero-grad", "a needless zero_grad"), hooks=ZeroGrad),
    Feature(loop_option("evaluation", "evaluation between steps", tried_with=("stage3",)), hooks=Evaluation),
    Feature(loop_option("empty-cache", "empty_partition_cache between steps", needs="stage3"), hooks=EmptyCache),
    Feature(
        loop_option(
            "offload-states",
            "state offloaded and reloaded between steps",
            excluded=RECENT,
            tried_with=(
                *(f"stage{stage} bf16 deepspeed-adam" for stage in (1, 2, 3)),
                *(f"stage{stage} {more} deepspeed-adam" for stage in (2, 3) for more in ("", "frozen")),
            ),
        ),
        hooks=OffloadStates,
        requires=_require_offload_states,
        needs_zero=True,
    ),
    Feature(
        awkward_option(
            "offload-some-states",
            "a part of the state offloaded, unpinned, and reloaded between steps",
            *(f"stage{stage} {more} deepspeed-adam" for stage in (2, 3) for more in ("bf16", "accumulation")),
            "stage3 bf16 cpu-optimizer deepspeed-adam",
            needs=f"{ZERO} deepspeed-adam",
        ),
        hooks=OffloadStates,
        requires=_require_offload_states,
        needs_zero=True,
    ),
)
