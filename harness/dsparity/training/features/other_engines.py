"""Another training in the same process. It is of one small layer, under the same config."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.trait import EVERYWHERE, awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Backward, Feature, RankState
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor


class EarlierEngine(Feature):
    """As in a search over hyperparameters."""

    option = "earlier-engine"
    traits = awkward_option(
        option,
        "another engine trained and destroyed first",
        "stage0",
        *EVERYWHERE,
        "stage1 bf16 fp32-accumulation",
        "stage3 cpu-both",
        any_model=False,
    )

    def require(self, tree: Tree) -> None:
        marks.require_engine_method(tree, "destroy")

    def prepare(self) -> None:
        import deepspeed
        import torch

        deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False)
        engine = _engine(self.rank)
        for _ in range(self.training.accumulation):
            engine.backward(_loss(engine))
            engine.step()
        engine.destroy()
        engine.destroy()  # as the collector does after a script has


class Critic(Feature):
    """As in PPO, both forward passes come before either backward pass."""

    option = "critic"
    traits = awkward_option(
        option,
        "a second engine trained beside it",
        *("stage0", "stage1 accumulation", "stage2 accumulation", "stage3 accumulation checkpointing"),
        *("stage2 fp16 overflow", "stage3 bf16 cpu-both", "stage2 accumulation direct-backward"),
        any_model=False,
    )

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

    def proofs(self) -> Iterator[Claim]:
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
