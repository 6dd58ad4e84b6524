"""The training loop that DeepSpeed and plain PyTorch share."""

import abc
from collections.abc import Callable, Iterator

from torch import Tensor, nn

from dsparity.parity.dtypes import TORCH
from dsparity.parity.replay import Batch, to_device
from dsparity.parity.snapshot import RankView
from dsparity.records.models import Blocks
from dsparity.records.training import Training
from dsparity.workloads import batches, blocks
from dsparity.workloads.work import Context, Work

#: A micro-batch's loss and logits.
Result = tuple[Tensor, Tensor]


class Trainer(Work):
    model: nn.Module

    def __init__(self, training: Training, context: Context) -> None:
        self.training, self.context = training, context
        #: The number of the step that was last made ready.
        self.step_number = 0
        #: Called when a step's last backward pass has ended, before the update.
        self.before_update: Callable[[], None] = lambda: None
        if isinstance(training.model, Blocks):
            self.warm_up = (
                blocks.LAST_IRREGULAR_STEP if {"sometimes-unused", "overflow"} & {*training.model.quirks} else 2
            )

    def next_step(self) -> Callable[[], list[Result]]:
        self.step_number += 1
        group = self.context.group
        whole = batches.micro_batches(
            self.training, self.context.seed, self.step_number, group.rank // self.training.replica_ranks
        )
        inputs = [self.feed(to_device(batch, group.device, TORCH[self.training.precision.weights])) for batch in whole]
        return lambda: self.step(inputs)

    def feed(self, batch: Batch) -> Batch:
        """This rank's inputs for a replica's batch."""
        return batch

    def view(self, results: list[Result], checksums: dict[str, int]) -> RankView:
        """What this rank saw in the step that gave these results. Every rank must ask."""
        return RankView([copy(loss) for loss, _ in results], [copy(output) for _, output in results], checksums)

    @property
    def has_stepped(self) -> bool:
        """Whether the optimizer has moments to read."""
        return True

    @abc.abstractmethod
    def step(self, micro_batches: list[Batch]) -> list[Result]:
        """One optimizer step."""

    @abc.abstractmethod
    def weights(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each parameter's name, whole working weight and whole master weight. Every rank must take them all."""

    @abc.abstractmethod
    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        """Likewise the optimizer's moments, once a step has been applied. A parameter without any is left out."""


def copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)
