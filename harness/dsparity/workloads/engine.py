"""Training under a DeepSpeed engine."""

import copy
import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any

import deepspeed
import torch
from torch import Tensor, nn

from dsparity.parity import optimizer
from dsparity.parity.replay import Batch
from dsparity.parity.snapshot import RankView
from dsparity.records.training import Training
from dsparity.records.user_models import UserModel
from dsparity.subject import engine_state, features, internals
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
        self.config = deepspeed_config(training, context.group.size)
        if context.leg == "load" and training.resume == "universal":
            self.config.setdefault("checkpoint", {})["load_universal"] = True
        parameters = optimizer.groups(training, self.named_parameters())
        self.client = optimizer.build(training.optimizer, parameters) if training.optimizer.source == "torch" else None
        self.engine = deepspeed.initialize(
            model=self.model,
            model_parameters=parameters,
            optimizer=self.client,
            lr_scheduler=self._client_schedule(),
            config=copy.deepcopy(self.config),
            **self.engine_options(),
        )[0]
        if training.compiles:
            self.engine.compile(backend="inductor", compile_kwargs=self.compile_options())
        if training.runs_zero_passes:
            self.warm_up = training.steps - 1  # past the step at which it recompiles

    def build_model(self) -> nn.Module:
        # A run that resumes starts from other weights, so that it can be right only by loading.
        spec, seed = self.training.model, self.context.seed + (self.context.leg == "load")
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

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """This rank's parameters, by the names that the reference gives them."""
        return self.model.named_parameters()

    def _client_schedule(self) -> Any:
        schedule = self.training.schedule
        if schedule is None or schedule.type != "StepLR":
            return None
        return functools.partial(torch.optim.lr_scheduler.StepLR, **schedule.model_dump()["params"])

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
            if batch is micro_batches[-1]:
                self.before_update()
            self.engine.step()
            results.append(result)
        return results

    def view(self, results: list[Result], checksums: dict[str, int]) -> RankView:
        # Clipping that bites hides a factor common to all gradients, but their norm before it does not.
        reads = results and (self.training.clipping or "read-gradients" in self.training.habits)
        norm = self.engine.get_global_grad_norm() if reads else None
        view = super().view(results, checksums)
        return dataclasses.replace(view, loss_scale=self.loss_scale, gradient_norm=float(norm) if norm else None)

    @property
    def loss_scale(self) -> float | None:
        fp16 = self.training.precision.weights == "fp16" and not self.training.precision.autocast
        return float(internals.read(self.engine.optimizer, "wrapper.loss_scale")) if fp16 else None

    @property
    def has_stepped(self) -> bool:
        engine = self.engine
        return engine.global_steps > engine.skipped_steps and bool(engine_state.basic_optimizer(engine).state)

    def weights(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        for name, parameter in self.named_parameters():
            working = engine_state.working_weight(parameter)
            yield (
                name,
                working,
                engine_state.master_weight(self.engine, parameter) if parameter.requires_grad else working,
            )

    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        for name, parameter in self.named_parameters():
            keys = self.training.optimizer.moments if parameter.requires_grad else ()
            found = [moment for key in keys if (moment := engine_state.moment(self.engine, parameter, key)) is not None]
            if found:
                yield name, found
