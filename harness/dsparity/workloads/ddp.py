"""Plain PyTorch: DistributedDataParallel with torch's AdamW, under autocast for a 16-bit recipe."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from dsparity.parity import optimizer
from dsparity.parity.replay import Batch, autocast
from dsparity.records.training import Training
from dsparity.workloads import models
from dsparity.workloads.trainer import Result, Trainer
from dsparity.workloads.work import Context


class DdpTrainer(Trainer):
    def __init__(self, training: Training, context: Context) -> None:
        super().__init__(training, context)
        device, precision = context.group.device, training.precision
        self.model = models.seeded(training.model, context.seed).to(device)
        self._ddp = DistributedDataParallel(self.model)
        self._optimizer = optimizer.build(training.optimizer, list(self.model.parameters()))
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
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return results

    def weights(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        return ((name, weight, weight) for name, weight in self.model.named_parameters())

    def moments(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        for name, weight in self.model.named_parameters():
            if state := self._optimizer.state.get(weight):
                yield name, state["exp_avg"], state["exp_avg_sq"]
