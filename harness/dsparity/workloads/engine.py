"""Training under a DeepSpeed engine."""

import os
from collections.abc import Iterator
from typing import Any

import deepspeed
import torch
from torch import Tensor, nn

from dsparity.parity import optimizer
from dsparity.parity.replay import Batch
from dsparity.records.training import Training
from dsparity.records.user_models import UserModel
from dsparity.subject import engine_state, features
from dsparity.workloads import models
from dsparity.workloads.config import deepspeed_config
from dsparity.workloads.trainer import Result, Trainer
from dsparity.workloads.work import Context


class EngineTrainer(Trainer):
    def __init__(self, training: Training, context: Context) -> None:
        super().__init__(training, context)
        deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False)
        os.environ.update(features.offload_environment(training))
        self.model = self.build_model()
        parameters: list[Tensor] = list(self.model.parameters())
        client = optimizer.build(training.optimizer, parameters) if training.optimizer.source == "torch" else None
        self.engine = deepspeed.initialize(
            model=self.model,
            model_parameters=parameters,
            optimizer=client,
            config=deepspeed_config(training, context.group.size),
            **self.engine_options(),
        )[0]
        if training.compiles:
            self.engine.compile(backend="inductor", compile_kwargs=self.compile_options())
        if training.runs_zero_passes:
            self.warm_up = training.steps - 1  # past the step at which it recompiles

    def build_model(self) -> nn.Module:
        spec, seed = self.training.model, self.context.seed
        if isinstance(spec, UserModel) or not self.training.zero_init:
            return models.seeded(spec, seed)
        with deepspeed.zero.Init(config_dict_or_path=deepspeed_config(self.training, self.context.group.size)):
            model = models.architecture(spec)
        self.born_partitioned = all(parameter.numel() == 0 for parameter in model.parameters())
        for name, parameter in model.named_parameters():
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0), torch.no_grad():
                if self.context.group.rank == 0:
                    parameter.copy_(models.seeded_weight(name, parameter.shape, seed))
        return model

    def engine_options(self) -> dict[str, Any]:
        """More arguments for `deepspeed.initialize`."""
        return {}

    def compile_options(self) -> dict[str, Any]:
        """Arguments for `torch.compile`."""
        return {}

    def forward(self, batch: Batch) -> tuple[Tensor, Result]:
        """The loss to run backward from, and the result to report."""
        loss, output = self.engine(**batch)
        return loss, (loss.detach().clone(), output.detach())

    def step(self, micro_batches: list[Batch]) -> list[Result]:
        results = []
        for batch in micro_batches:
            loss, result = self.forward(batch)
            self.engine.backward(loss)
            self.engine.step()
            results.append(result)
        return results

    def weights(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        for name, parameter in self.model.named_parameters():
            yield name, engine_state.working_weight(parameter), engine_state.master_weight(self.engine, parameter)

    def moments(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        for name, parameter in self.model.named_parameters():
            first, second = (engine_state.moment(self.engine, parameter, key) for key in ("exp_avg", "exp_avg_sq"))
            if first is not None and second is not None:
                yield name, first, second
