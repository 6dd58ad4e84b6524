"""The training loop that DeepSpeed and plain PyTorch share."""

import abc
from collections.abc import Callable, Iterator

from torch import Tensor, nn

from dsparity.parity.dtypes import TORCH
from dsparity.parity.replay import Batch, to_device
from dsparity.records.training import Training
from dsparity.workloads import batches
from dsparity.workloads.work import Context, Work

#: A micro-batch's loss and logits.
Result = tuple[Tensor, Tensor]


class Trainer(Work):
    model: nn.Module

    def __init__(self, training: Training, context: Context) -> None:
        self.training, self.context = training, context
        self._steps = 0

    def next_step(self) -> Callable[[], list[Result]]:
        self._steps += 1
        group = self.context.group
        whole = batches.micro_batches(
            self.training, self.context.seed, self._steps, group.rank // self.training.sequence_ranks
        )
        inputs = [self.feed(to_device(batch, group.device, TORCH[self.training.precision.weights])) for batch in whole]
        return lambda: self.step(inputs)

    def feed(self, batch: Batch) -> Batch:
        """This rank's inputs for a replica's batch."""
        return batch

    @abc.abstractmethod
    def step(self, micro_batches: list[Batch]) -> list[Result]:
        """One optimizer step."""

    @abc.abstractmethod
    def weights(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each parameter's name, whole working weight and whole master weight. Every rank must take them all."""

    @abc.abstractmethod
    def moments(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Likewise Adam's two moments, once a step has been applied. A parameter without any is left out."""
