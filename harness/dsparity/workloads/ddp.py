"""Plain PyTorch: DistributedDataParallel with torch's optimizer, under autocast for a 16-bit recipe."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from dsparity.parity import optimizer, schedules
from dsparity.parity.replay import Batch, autocast
from dsparity.records.models import Blocks
from dsparity.records.training import Training
from dsparity.records.user_models import UserModel
from dsparity.workloads import models
from dsparity.workloads.trainer import Result, Trainer
from dsparity.workloads.work import Context


class DdpTrainer(Trainer):
    def __init__(self, training: Training, context: Context) -> None:
        super().__init__(training, context)
        device, precision = context.group.device, training.precision
        self.model = models.seeded(training.model, context.seed).to(device)
        quirks = {*training.model.quirks} if isinstance(training.model, Blocks) else set()
        if "reentrant-checkpointing" in quirks:  # which DDP cannot combine with reused or unused layers
            self.model.runner = functools.partial(checkpoint, use_reentrant=False)  # type: ignore[assignment]
        unused = isinstance(training.model, UserModel) or bool({"unused", "sometimes-unused"} & quirks)
        self._ddp = DistributedDataParallel(self.model, find_unused_parameters=unused)
        self._optimizer = optimizer.build(training.optimizer, optimizer.groups(training, self.model.named_parameters()))
        self._rates = [group["lr"] for group in self._optimizer.param_groups]
        self._scaler = torch.amp.GradScaler(
            device.type, 2.0**precision.loss_scale_power, enabled=precision.compute == "fp16"
        )

    def step(self, micro_batches: list[Batch]) -> list[Result]:
        results = []
        for batch in micro_batches:
            with contextlib.nullcontext() if batch is micro_batches[-1] else self._ddp.no_sync():
                with autocast(self.training.precision, self.context.group.device):
                    loss, output = self._ddp(**batch)
                self._scaler.scale(loss / len(micro_batches)).backward()
            results.append((loss.detach(), output.detach()))
        if self.training.clipping:
            self._scaler.unscale_(self._optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.training.clipping)
        if self.training.schedule:
            self._follow_schedule()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return results

    def _follow_schedule(self) -> None:
        for group, lr in zip(self._optimizer.param_groups, self._rates, strict=True):
            spec = schedules.at_step(self.training.optimizer.but(lr=lr), self.training.schedule, self.step_number - 1)
            group.update(lr=spec.lr, betas=spec.betas)

    def weights(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        return ((name, weight, weight) for name, weight in self.model.named_parameters())

    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        for name, weight in self.model.named_parameters():
            if state := self._optimizer.state.get(weight):
                yield name, [state[key] for key in self.training.optimizer.moments]
