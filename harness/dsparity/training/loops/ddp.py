"""Plain PyTorch: DistributedDataParallel with torch's optimizer, under autocast for a 16-bit recipe."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.parity.replay import Batch, autocast
from dsparity.schemas.training import Training
from dsparity.training.features.hooks import Result
from dsparity.training.loops.loop import Loop
from dsparity.training.loops.work import Context
from dsparity.training.models import registry as models


class DdpLoop(Loop):
    """The ranks that would divide a sequence or a model each take the whole of their replica's batch."""

    def __init__(self, training: Training, context: Context) -> None:
        super().__init__(training, context)
        device, precision = context.group.device, training.precision
        self.model, self.step = models.seeded(training.model, context.seed).to(device), self._step
        self.features.without_deepspeed(self.model)
        for module in self.model.modules():
            if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag):
                module.sparse = False  # NCCL reduces no sparse tensor
        self._ddp: Any = self._distributed()
        #: Of the last step's gradients, if it was clipped.
        self.norm: Tensor | None = None
        groups = self.parameter_groups(dict(self.model.named_parameters()))
        self._optimizer = algorithm_of(training.optimizer).build(groups)
        self._rates = [group["lr"] for group in self._optimizer.param_groups]
        self._scaler = torch.amp.GradScaler(
            device.type, 2.0**precision.loss_scale_power, enabled=precision.compute == "fp16"
        )

    def _distributed(self) -> torch.nn.Module:
        return DistributedDataParallel(self.model, find_unused_parameters=models.leaves_unused(self.training.model))

    def _without_reduction(self) -> contextlib.AbstractContextManager[Any]:
        return self._ddp.no_sync()

    def _step(self, micro_batches: list[Batch]) -> list[Result]:
        results = []
        for batch in micro_batches:
            with contextlib.nullcontext() if batch is micro_batches[-1] else self._without_reduction():
                with autocast(self.training.precision, self.context.group.device):
                    loss, output = self._ddp(**batch)
                self._scaler.scale(loss / len(micro_batches)).backward()
            results.append((loss.detach(), output.detach()))
        self.before_update()
        if self.training.clipping:
            self._scaler.unscale_(self._optimizer)
            self.norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.training.clipping)
        if self.training.schedule:
            self._follow_schedule()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return results

    def _follow_schedule(self) -> None:
        for group, lr in zip(self._optimizer.param_groups, self._rates, strict=True):
            spec = self.training.optimizer.replace(lr=lr)
            for expects in self.features.expectations:
                spec = expects.step_optimizer(spec, self.step_number - 1)
            group.update(lr=spec.lr, betas=spec.betas)

    def weights(self) -> Iterator[tuple[str, list[Tensor]]]:
        return ((name, [weight, weight]) for name, weight in self.model.named_parameters())

    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        return self.moments_in(self._optimizer)
