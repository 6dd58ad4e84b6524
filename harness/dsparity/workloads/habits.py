"""The training loop with the habits that real ones have."""

import contextlib
import dataclasses
from typing import Any

import deepspeed
import torch
from deepspeed import utils
from torch import Tensor, nn

from dsparity.parity.replay import Batch, autocast
from dsparity.parity.snapshot import RankView
from dsparity.records.models import Blocks
from dsparity.records.training import EDITED, Habit, Training
from dsparity.workloads import blocks
from dsparity.workloads.engine import EngineTrainer
from dsparity.workloads.trainer import Result, copy
from dsparity.workloads.work import Context

#: Under these the loop calls `step` once, and not after every micro-batch.
_STEPS_ONCE = {"accumulation-by-hand", "no-sync", "unmanaged-accumulation", "coalesced-reduction"}
_TILES = 4


class HabitTrainer(EngineTrainer):
    def __init__(self, training: Training, context: Context) -> None:
        super().__init__(training, context)
        self._habits: set[Habit] = set(training.habits)
        self._read: dict[str, Tensor] = {}
        if "coalesced-reduction" in self._habits:  # each block is a whole step, so the engine must not count
            self.engine.set_gradient_accumulation_boundary(True)

    def build_model(self) -> nn.Module:
        model = super().build_model()
        quirks = self.training.model.quirks if isinstance(self.training.model, Blocks) else ()
        for module in model.modules():
            if isinstance(module, blocks.Network) and "deepspeed-checkpointing" in quirks:
                module.runner = deepspeed.checkpointing.checkpoint
            if isinstance(module, blocks.Block) and "tiled-mlp" in quirks:
                module.runner = _tiled
        return model

    def forward(self, batch: Batch) -> tuple[Tensor, Result]:
        inside = {name: value for name, value in batch.items() if name != "states"}
        loss, output = self.engine(**inside)
        if "two-forwards" in self._habits:
            loss = (loss + self.engine(**inside)[0]) / 2
        if "no-grad-forward" in self._habits:
            with torch.no_grad():
                self.engine(**inside)
        if isinstance(self.model, blocks.Network) and "states" in batch:
            with autocast(self.training.precision, self.context.group.device):
                loss = loss + self.model.penalty(batch["states"])
        return loss, (loss.detach().clone(), output.detach())

    def step(self, micro_batches: list[Batch]) -> list[Result]:
        self._between_steps(micro_batches[0])
        results = []
        with (
            self.engine.coalesce_grad_reduction() if "coalesced-reduction" in self._habits else contextlib.nullcontext()
        ):
            for batch in micro_batches:
                last = batch is micro_batches[-1]
                if {"accumulation-by-hand", "no-sync"} & self._habits:
                    self.engine.set_gradient_accumulation_boundary(last)
                with self.engine.no_sync() if "no-sync" in self._habits and not last else contextlib.nullcontext():
                    loss, result = self.forward(batch)
                    self._backward(loss, last)
                results.append(result)
                if not last and not _STEPS_ONCE & self._habits:
                    self.engine.step()
        self._touch_gradients()
        self.before_update()
        self.engine.step()
        return results

    def view(self, results: list[Result], checksums: dict[str, int]) -> RankView:
        return dataclasses.replace(super().view(results, checksums), gradients=self._read)

    def _backward(self, loss: Tensor, last: bool) -> None:
        if "direct-backward" in self._habits:
            self.engine.scale(loss).backward()
        elif "own-averaging" in self._habits:
            self.engine.backward(loss / self.training.accumulation, scale_wrt_gas=False)
        elif "two-backwards" in self._habits:
            self.engine.set_gradient_accumulation_boundary(False)
            self.engine.backward(loss / 4, retain_graph=True)
            self.engine.set_gradient_accumulation_boundary(last)
            self.engine.backward(loss * 0.75)
        else:
            self.engine.backward(loss)

    def _touch_gradients(self) -> None:
        for name, factor in EDITED.items() if {"read-gradients", "edit-gradients"} & self._habits else ():
            parameter = self.model.get_parameter(name)
            gradient = utils.safe_get_full_grad(parameter)
            if "read-gradients" in self._habits:
                self._read[name] = copy(gradient).float() / (self.loss_scale or 1)  # it comes still loss-scaled
            if "edit-gradients" in self._habits:
                utils.safe_set_full_grad(parameter, gradient * factor)

    def _between_steps(self, batch: Batch) -> None:
        engine = self.engine
        if "zero-grad" in self._habits:
            engine.optimizer.zero_grad()
            engine.zero_grad()
        if "evaluation" in self._habits:
            engine.eval()
            with torch.no_grad():
                engine(**{name: value[:1] if value.dim() else value for name, value in batch.items()})
            engine.train()
        if "empty-cache" in self._habits:
            engine.empty_partition_cache()
        if "offload-states" in self._habits and self.has_stepped:
            engine.offload_states()
            engine.reload_states()
        if "rewrite-weights" in self._habits and self.has_stepped:
            for parameter in map(self.model.get_parameter, EDITED):
                utils.safe_set_full_fp32_param(parameter, utils.safe_get_full_fp32_param(parameter))
                for key in self.training.optimizer.moments:
                    moment = utils.safe_get_full_optimizer_state(parameter, key)
                    utils.safe_set_full_optimizer_state(parameter, moment, key)


def _tiled(branch: Any, block: blocks.Block, hidden: Tensor) -> Tensor:
    from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledMLP

    return TiledMLP.apply(branch, block, hidden, _TILES, list(block.parameters()))
