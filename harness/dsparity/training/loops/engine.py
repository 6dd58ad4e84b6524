"""The loop of a script that calls DeepSpeed's engine itself. Import this only once DeepSpeed has been loaded."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import deepspeed
from torch import Tensor

from dsparity.capture import engine_state
from dsparity.meters import dispatcher
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.parity.replay import Batch
from dsparity.parity.snapshot import RankView
from dsparity.schemas.training import Training
from dsparity.training.features.hooks import RankState, Result, Step
from dsparity.training.loops import assembling, stepping
from dsparity.training.loops.leaping import Leap
from dsparity.training.loops.loop import Loop
from dsparity.training.loops.work import Context
from dsparity.training.models import registry as models


class EngineLoop(Loop):
    def __init__(self, training: Training, context: Context) -> None:
        super().__init__(training, context)
        features, algorithm, spec = self.features, algorithm_of(training.optimizer), training.model
        self._rank = rank = RankState(
            training=training,
            config=features.config(context.group.size),
            segment=self.segment,
            group=context.group,
            mesh=features.mesh,
            folder=context.folder,
            seed=context.seed,
            make_model=lambda seed: models.unseeded(spec) if seed is None else models.seeded(spec, seed),
            make_optimizer=algorithm.build,
            moments=algorithm.moments,
            batches=functools.partial(models.micro_batches, training, context.seed),
            judged=context.judged,
            exempt=features.exempt,
            other_dtypes={name for expects in features.expectations for name in expects.other_dtypes},
        )
        self.hooks = [kind(rank) for kind in features.hooks]
        arguments = stepping.engine_arguments(rank, self.hooks, self.parameter_groups)
        self.model = rank.model
        self.engine = self._initialize(arguments)
        stepping.start(rank, self.hooks, self.engine)
        for expects in features.expectations:
            expects.saw_model(self.model, rank.parameters)
        self.gathers_layers = training.stage == 3 and not training.compiles  # a hook would recompile the model
        self.step = self._compose_step()

    def feed(self, batch: Batch) -> Batch:
        return stepping.fed(self.hooks, batch)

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
        for one in self.hooks:
            one.leap()

    def view(self, results: list[Result], checksums: dict[str, int]) -> RankView:
        layout = next((one.output_layout for one in self.features.expectations if one.output_layout), None)
        view = super().view(assembling.results(results, layout, self._rank), checksums)
        view.counts = self.engine.global_steps, self.engine.skipped_steps
        for one in self.hooks:
            one.report(view)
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
            for one in self.hooks:
                stack.enter_context(one.reading_state())
            yield

    def _initialize(self, arguments: dict[str, Any]) -> Any:
        return deepspeed.initialize(**arguments)[0]

    def _whole(self, read: Callable[[str, Tensor], list[Tensor]]) -> Iterator[tuple[str, list[Tensor]]]:
        own = ((name, found) for name, one in self._rank.parameters.items() if (found := read(name, one)))
        return assembling.tensors(own, self._rank)

    def _compose_step(self) -> Step:
        return stepping.compose_step(self.engine, self.hooks, lambda: self.before_update())
