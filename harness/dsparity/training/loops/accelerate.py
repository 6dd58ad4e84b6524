"""The loop of a script written for Accelerate, which weighs each micro-batch by its counted tokens."""

import itertools
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from dsparity.parity.dtypes import TORCH
from dsparity.parity.replay import Batch, to_device
from dsparity.training.features.hooks import Result, Step
from dsparity.training.features.loop import frameworks
from dsparity.training.loops.hugging_face import HuggingFaceLoop


class AccelerateLoop(HuggingFaceLoop):
    def _initialize(self, arguments: dict[str, Any]) -> Any:
        from accelerate import Accelerator, DeepSpeedPlugin, DistributedDataParallelKwargs
        from accelerate.utils import DummyOptim, DummyScheduler

        config, weights = arguments["config"], self.training.precision.weights
        self.accelerator = accelerator = Accelerator(
            deepspeed_plugin=config and DeepSpeedPlugin(hf_ds_config=config),
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)] if config is None else None,
            mixed_precision="no" if weights == "fp32" else weights,
            gradient_accumulation_steps=self.training.accumulation,
        )
        optimizer = arguments.get("optimizer") or DummyOptim(arguments["model_parameters"])
        scheduler = DummyScheduler(optimizer) if "scheduler" in (config or ()) else None
        if make := arguments.get("lr_scheduler"):
            passed_in = "optimizer" in arguments
            scheduler = make(optimizer) if passed_in else DummyScheduler(optimizer, lr_scheduler_callable=make)
            accelerator.step_scheduler_with_optimizer = False
        loader: Any = DataLoader(self.rows, self.training.model.batch, collate_fn=self.collate)  # type: ignore[arg-type]
        engine, self.optimizer, self._loader, self._scheduler = accelerator.prepare(
            self.model, optimizer, loader, scheduler
        )
        if self.segment.first:
            accelerator.load_state(str(self.context.folder / "checkpoint"))
        return engine

    def _compose_step(self) -> Step:
        accelerator, training, group = self.accelerator, self.training, self.context.group
        shifts, loaded = frameworks.predicts_next_token(self.model), self._loaded()

        def step(own: list[Batch]) -> list[Result]:
            for one in self.hooks:
                one.before_step(own[0])
            everyones = [self._step_batches(self.step_number, replica) for replica in range(group.size)]
            weights = frameworks.token_weights(everyones, shifts) or [[1.0] * len(own)] * group.size
            results = []
            for weight in weights[group.rank]:
                batch = to_device(next(loaded), group.device, TORCH[training.precision.weights])
                with accelerator.accumulate(self.engine):
                    loss, output = self.engine(**batch)
                    results.append((loss.detach().clone(), output.detach()))
                    # The engine divides by a whole accumulation, even where an epoch ends on a short one.
                    accelerator.backward(loss * (weight * training.accumulation / len(own)))
                    if training.clipping and not self.hooks and accelerator.sync_gradients:  # an engine does it itself
                        accelerator.clip_grad_norm_(self.model.parameters(), training.clipping)
                    self.optimizer.step()
                    if self._scheduler and accelerator.sync_gradients and not accelerator.optimizer_step_was_skipped:
                        self._scheduler.step()
                    self.optimizer.zero_grad()
            if self.step_number == self.saves_after:
                accelerator.save_state(str(self.context.folder / "checkpoint"))
            return results

        return step

    def _loaded(self) -> Iterator[Batch]:
        done = sum(len(self._step_batches(step, 0)) for step in range(1, self.segment.first)) % len(self._epoch)
        first = self.accelerator.skip_first_batches(self._loader, done) if done else self._loader
        return itertools.chain(first, itertools.chain.from_iterable(itertools.repeat(self._loader)))
