"""What every training loop has."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from dsparity.parity.dtypes import TORCH
from dsparity.parity.expectations import optimizer_of
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.parity.replay import Batch, to_device
from dsparity.parity.snapshot import RankView, copy
from dsparity.schemas.training import Segment, Training
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.hooks import Hooks, Result
from dsparity.training.features.registry import Features
from dsparity.training.loops.work import Context, Work


class Loop(Work):
    model: nn.Module
    #: One optimizer step.
    step: Callable[[list[Batch]], list[Result]]
    #: Whether a layer's parameters are whole only while it runs, and hooks may watch that.
    gathers_layers = False
    #: Those of the features. They need DeepSpeed's engine.
    hooks: Sequence[Hooks] = ()
    #: How many steps the engine has counted without taking them.
    leapt = 0

    def __init__(self, training: Training, context: Context) -> None:
        self.training, self.context, self.features = training, context, Features(training)
        self.warm_up = self.features.warm_up_steps
        self.segment = context.segment or Segment(first=0, last=training.steps)
        #: The number of the step that was last made ready.
        self.step_number = max(self.segment.first - 1, 0)
        #: Called when a step's last backward pass has ended, before the update.
        self.before_update: Callable[[], None] = lambda: None

    def next_step(self) -> Callable[[], list[Result]]:
        self.step_number += 1
        group = self.context.group
        whole = self.features.micro_batches(self.context.seed, self.step_number, self.features.mesh.replica(group.rank))
        inputs = [self.feed(to_device(batch, group.device, TORCH[self.training.precision.weights])) for batch in whole]
        return lambda: self.step(inputs)

    def feed(self, batch: Batch) -> Batch:
        """This rank's inputs for a replica's batch."""
        return batch

    def watching(self) -> contextlib.AbstractContextManager[None]:
        """What a step of the judged run is taken inside."""
        return contextlib.nullcontext()

    def note_counts(self) -> None:
        """After each step of the judged run."""

    def leap(self, taken: int) -> None:
        """After `taken` steps, have the engine count all the rest up to the late ones."""
        raise NotImplementedError

    def view(self, results: list[Result], checksums: dict[str, int]) -> RankView:
        """What this rank saw in the step that gave these results. Every rank must ask."""
        return RankView([copy(loss) for loss, _ in results], [copy(output) for _, output in results], checksums)

    def evidence(self) -> Iterable[Claim | Effect]:
        return (found for one in self.hooks for found in one.evidence())

    def parameter_groups(self, named: Mapping[str, Tensor]) -> list[Any]:
        """What an optimizer is built from: the trained parameters, in groups if their hyperparameters differ."""
        members: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in named.items():
            if parameter.requires_grad:
                spec = optimizer_of(self.features.expectations, self.training.optimizer, name)
                members.setdefault((spec.lr, spec.weight_decay), []).append(parameter)
        usual = self.training.optimizer.lr, self.training.optimizer.weight_decay
        if members.keys() == {usual}:
            return members[usual]
        decays = {decay: {"weight_decay": decay} for _, decay in members}
        if self.training.optimizer.rule == "torch":  # its class has a default of its own
            decays[usual[1]] = {}
        return [{"params": group, "lr": lr, **decays[decay]} for (lr, decay), group in members.items()]

    def moment_keys(self, name: str) -> tuple[str, ...]:
        return algorithm_of(optimizer_of(self.features.expectations, self.training.optimizer, name)).moments

    def moments_in(self, optimizer: Any) -> Iterator[tuple[str, list[Tensor]]]:
        """Those of a plain PyTorch optimizer."""
        for name, weight in self.model.named_parameters():
            if state := optimizer.state.get(weight):
                yield name, [state[key] for key in self.moment_keys(name) if key in state]

    @property
    def has_stepped(self) -> bool:
        """Whether the optimizer has moments to read."""
        return True

    @abc.abstractmethod
    def weights(self) -> Iterator[tuple[str, list[Tensor]]]:
        """Each parameter's name, with its whole working weight and master weight. Every rank must take them all."""

    @abc.abstractmethod
    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        """Likewise the optimizer's moments, once a step has been applied. A parameter without any is left out."""
