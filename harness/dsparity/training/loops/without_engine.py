"""Accelerate's loop and the Trainer's with no DeepSpeed at all, which tell whose fault a failure is."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.parity.snapshot import RankView
from dsparity.schemas.training import Training
from dsparity.training.features.hooks import Result, Step
from dsparity.training.loops.accelerate import AccelerateLoop
from dsparity.training.loops.loop import Loop
from dsparity.training.loops.trainer import TrainerLoop
from dsparity.training.loops.work import Context
from dsparity.training.models import registry as models


class _Plain(Loop):
    """It is set up as the engine's loop is. What it calls the engine is the model under DistributedDataParallel."""

    _initialize: Callable[[dict[str, Any]], Any]
    _compose_step: Callable[[], Step]
    accelerator: Any
    optimizer: Any

    def __init__(self, training: Training, context: Context) -> None:
        super().__init__(training, context)
        sys.modules["deepspeed"] = None  # type: ignore[assignment]  # or Accelerate would import the installed one
        self.model = models.seeded(training.model, context.seed).to(context.group.device)
        self.features.without_deepspeed(self.model)
        groups = self.parameter_groups(dict(self.model.named_parameters()))
        optimizer = algorithm_of(training.optimizer).build(groups)
        self.engine = self._initialize({"config": None, "optimizer": optimizer})
        self.step, self._norm = self._compose_step(), None
        clip = self.accelerator.clip_grad_norm_

        def noted_clip(*arguments: Any, **options: Any) -> Any:
            self._norm = clip(*arguments, **options)
            return self._norm

        self.accelerator.clip_grad_norm_ = noted_clip

    def view(self, results: list[Result], checksums: dict[str, int]) -> RankView:
        view = super().view(results, checksums)
        view.gradient_norm = None if self._norm is None else float(self._norm)
        return view

    def weights(self) -> Iterator[tuple[str, list[Tensor]]]:
        return ((name, [weight, weight]) for name, weight in self.model.named_parameters())

    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        return self.moments_in(self.optimizer)


class Accelerate(AccelerateLoop, _Plain):
    pass


class Trainer(TrainerLoop, _Plain):
    pass
