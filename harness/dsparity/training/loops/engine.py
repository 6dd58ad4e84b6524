"""The loop of a script that calls DeepSpeed's engine itself. Import this only once DeepSpeed has been loaded."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import deepspeed
import torch.distributed as dist
from torch import Tensor

from dsparity.capture import engine_state
from dsparity.meters import dispatcher
from dsparity.parity.replay import Batch
from dsparity.parity.snapshot import RankView
from dsparity.schemas.training import Training
from dsparity.training.features.feature import (
    Backward,
    BuildModel,
    Feature,
    Forward,
    MicroBatch,
    RankState,
    Result,
    Step,
    plain_forward,
)
from dsparity.training.loops import assembling
from dsparity.training.loops.leaping import Leap
from dsparity.training.loops.loop import Loop
from dsparity.training.loops.work import Context
from dsparity.training.models import registry as models


class EngineLoop(Loop):
    def __init__(self, training: Training, context: Context) -> None:
        super().__init__(training, context)
        self.hooked = self.features
        self._rank = rank = RankState(
            group=context.group,
            mesh=self.features.mesh,
            tree=context.tree,
            seed=context.seed,
            segment=self.segment,
            folder=context.folder,
            config=self.features.config(context.group.size),
            weight_seed=context.seed,
            other_dtypes={name for feature in self.features for name in feature.other_dtypes},
        )
        for feature in self.features:
            feature.rank = rank
            feature.prepare()
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
        self.model = rank.model = self._build_model()
        rank.parameters = rank.parameters or dict(self.model.named_parameters())
        arguments = {
            "model": self.model,
            "model_parameters": self.parameter_groups(rank.parameters),
            "config": copy.deepcopy(rank.config),
        }
        for feature in self.features:
            feature.initialize(arguments)
        self.engine = rank.engine = self._initialize(arguments)
        for feature in self.features:
            feature.start()
        self.gathers_layers, self.step = rank.gathers_layers, self._compose_step()

    def feed(self, batch: Batch) -> Batch:
        return functools.reduce(lambda batch, feature: feature.feed(batch), self.features, batch)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self.training.compiles:  # tracing would run into the count
            yield
            return
        with dispatcher.counting() as collectives:
            self._rank.collectives.append(collectives)
            yield

    @functools.cached_property
    def _leap(self) -> Leap:
        return Leap(self.engine, self.features)

    def note_counts(self) -> None:
        self._leap.note()

    def leap(self, taken: int) -> None:
        self.leapt = self._rank.leapt = self._leap.take(taken)

    def view(self, results: list[Result], checksums: dict[str, int]) -> RankView:
        layout = next((feature.output_layout for feature in self.features if feature.output_layout), None)
        view = super().view(assembling.results(results, layout, self._rank), checksums)
        view.counts = self.engine.global_steps, self.engine.skipped_steps
        for feature in self.features:
            feature.report(view)
        return view

    @property
    def has_stepped(self) -> bool:
        with self._reading_state():
            return engine_state.has_stepped(self.engine)

    def weights(self) -> Iterator[tuple[str, list[Tensor]]]:
        return self._whole(lambda name, one: engine_state.weights(self.engine, one, name not in self._rank.left_out))

    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        with self._reading_state():
            yield from self._whole(lambda name, one: engine_state.moments(self.engine, one, self.moment_keys(name)))

    def moment_keys(self, name: str) -> tuple[str, ...]:
        return () if name in self._rank.left_out else super().moment_keys(name)

    @contextlib.contextmanager
    def _reading_state(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for feature in self.features:
                stack.enter_context(feature.reading_state())
            yield

    def _initialize(self, arguments: dict[str, Any]) -> Any:
        return deepspeed.initialize(**arguments)[0]

    def _whole(self, read: Callable[[str, Tensor], list[Tensor]]) -> Iterator[tuple[str, list[Tensor]]]:
        own = ((name, found) for name, one in self._rank.parameters.items() if (found := read(name, one)))
        return assembling.tensors(own, self._rank)

    def _build_model(self) -> Any:
        def seeded() -> Any:
            model = models.seeded(self.training.model, self._rank.weight_seed)
            self._rank.names = list(dict(model.named_parameters()))
            return model

        build: BuildModel = seeded
        for feature in self.features:
            build = functools.partial(feature.build_model, build)
        return build()

    def _compose_step(self) -> Step:
        engine = self.engine

        def forward_and_backward(batch: Batch, last: bool) -> tuple[Tensor, Result]:
            loss, result = forward(batch)
            backward(loss, last)
            return loss, result

        def step(micro_batches: list[Batch]) -> list[Result]:
            for hook in before_step:
                hook(micro_batches[0])
            results = []
            with accumulating():
                for batch in micro_batches:
                    last = batch is micro_batches[-1]
                    _loss, result = micro_batch(batch, last)  # the loss lives on, as it does in a script
                    results.append(result)
                    if steps_each_micro_batch and not last:
                        engine.step()
            for hook in before_update:
                hook()
            self.before_update()
            engine.step()
            return results

        forward: Forward = self._wrapped("forward", functools.partial(plain_forward, engine))
        backward: Backward = self._wrapped("backward", lambda loss, _last: engine.backward(loss))
        micro_batch: MicroBatch = self._wrapped("micro_batch", forward_and_backward)
        before_step, before_update = self._hooks("before_step"), self._hooks("before_update")
        accumulating = next(filter(None, (one.accumulating() for one in self.features)), contextlib.nullcontext)
        steps_each_micro_batch = all(feature.steps_each_micro_batch for feature in self.features)
        return self._wrapped("step", step)

    def _wrapped(self, hook: str, inner: Callable[..., Any]) -> Any:
        return functools.reduce(lambda inner, wrap: wrap(inner), self._hooks(hook), inner)

    def _hooks(self, name: str) -> list[Callable[..., Any]]:
        """Only those that do something, since a step's calls are timed and counted."""
        return [getattr(one, name) for one in self.features if getattr(type(one), name) is not getattr(Feature, name)]
