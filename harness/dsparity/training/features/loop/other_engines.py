"""A second engine in the same process. One that trains is of one small layer, under the same config."""

from __future__ import annotations

import copy
import gc
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import Batch
from dsparity.schemas.trait import EVERYWHERE, awkward_option
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.hooks import Backward, Forward, Hooks, RankState, Result
from dsparity.training.features.spec import Feature, needs_method

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import Snapshot

_SHARED_KEYS = ("train_micro_batch_size_per_gpu", "bf16", "fp16", "torch_autocast")
#: It shows only that the teacher is its own model, and so needs no yardstick.
_TOLERANCE = 0.1


class Teacher(Hooks):
    """A second model that only runs forward, in an engine without an optimizer, as DPO and distillation have."""

    def start(self) -> None:
        import deepspeed

        keys = (*_SHARED_KEYS, "zero_optimization") if self.training.stage == 3 else _SHARED_KEYS
        config = {key: copy.deepcopy(value) for key, value in self.rank.config.items() if key in keys}
        self._teacher = deepspeed.initialize(model=self._model(), config=config)[0]

    def forward(self, inner: Forward) -> Forward:
        import torch

        def and_the_teachers(batch: Batch) -> tuple[Tensor, Result]:
            found = inner(batch)
            with torch.no_grad():
                self._batch, self._logits = batch, self._teacher(**batch)[1]
            return found

        return and_the_teachers

    def evidence(self) -> Iterator[Claim]:
        batch = {name: (one.float() if one.is_floating_point() else one).cpu() for name, one in self._batch.items()}
        wanted = self._model()(**batch)[1]
        error = float((self._logits.cpu() - wanted).norm() / wanted.norm())
        yield Claim.of("the second model gives its own logits", error < _TOLERANCE, f"a relative error of {error:.2g}")

    def end_judged_run(self, trained: Snapshot, checker: Checker) -> None:
        self._teacher.destroy()

    def _model(self) -> Any:
        return self.rank.make_model(self.rank.seed + 2).eval()


class EarlierEngine(Hooks):
    """As in a search over hyperparameters."""

    def prepare(self) -> None:
        import deepspeed
        import torch

        from dsparity.capture import shards

        deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False)
        engine = _engine(self.rank)
        for _ in range(self.training.accumulation):
            engine.backward(_loss(engine))
            engine.step()
        has_masters = shards.is_wrapped(engine) and shards.is_known(engine)
        masters = [weakref.ref(one.master) for one in (shards.of(engine) if has_masters else ())]
        self._model = engine.module
        engine.destroy()
        engine.destroy()  # as the collector does after a script has
        del engine
        gc.collect()
        self._freed = [one() is None for one in masters]

    def evidence(self) -> Iterator[Effect]:
        statement = "a destroyed engine's master weights are freed, though its model is kept"
        shown = not self.rank.group.any(not (self._freed and all(self._freed)))
        yield Effect(option="", statement=statement, shown=shown, required=bool(self._freed))


class Critic(Hooks):
    """As in PPO, both forward passes come before either backward pass."""

    def start(self) -> None:
        self._critic, self._passes = _engine(self.rank), 0

    def backward(self, inner: Backward) -> Backward:
        def and_the_critics(loss: Tensor, last: bool) -> None:
            own = _loss(self._critic)
            inner(loss, last)
            self._critic.backward(own)
            self._critic.step()
            self._passes += 1

        return and_the_critics

    def evidence(self) -> Iterator[Claim]:
        applied = self._critic.global_steps - self._critic.skipped_steps
        statement = "the second engine applies every step of its own"
        yield Claim.of(statement, applied == self._passes // self.training.accumulation, f"{applied} steps")


def _engine(rank: RankState) -> Any:
    import deepspeed
    import torch

    model = torch.nn.Linear(8, 8)
    config = {key: one for key, one in copy.deepcopy(rank.config).items() if key != "scheduler"}
    own = {} if "optimizer" in config else {"optimizer": torch.optim.AdamW(model.parameters())}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config, **own)[0]


def _loss(engine: Any) -> Tensor:
    import torch

    return engine(torch.ones(2, 8, dtype=engine.module.bias.dtype, device=engine.device)).mean()


FEATURES = (
    Feature(
        awkward_option(
            "teacher",
            "a second model that only runs forward",
            "stage2",
            "stage2 bf16",
            "stage3",
            "stage3 bf16 cpu-both checkpointing",
            any_model=False,
        ),
        hooks=Teacher,
    ),
    Feature(
        awkward_option(
            "critic",
            "a second engine trained beside it",
            *("stage0", "stage1 accumulation", "stage2 accumulation", "stage3 accumulation checkpointing"),
            *("stage2 fp16 overflow", "stage3 bf16 cpu-both", "stage2 accumulation direct-backward"),
            any_model=False,
        ),
        hooks=Critic,
    ),
    Feature(
        awkward_option(
            "earlier-engine",
            "another engine trained and destroyed first",
            "stage0",
            *EVERYWHERE,
            "stage1 bf16 fp32-accumulation",
            "stage3 cpu-both",
            any_model=False,
        ),
        hooks=EarlierEngine,
        requires=needs_method("destroy"),
    ),
)
