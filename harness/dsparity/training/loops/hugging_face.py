"""What Accelerate's loop and the Trainer's share: the data's order."""

import functools
import importlib.util
import os
from typing import Any

from dsparity.parity.replay import Batch
from dsparity.schemas.errors import Unequipped
from dsparity.schemas.training import Training
from dsparity.training.features.loop import frameworks
from dsparity.training.loops.loop import Loop
from dsparity.training.loops.work import Context
from dsparity.versions import accelerate_on_cpu


class HuggingFaceLoop(Loop):
    """A class that runs also has a base from `with_engine.py` or `without_engine.py`, which builds the model."""

    engine: Any
    accelerator: Any
    optimizer: Any

    def __init__(self, training: Training, context: Context) -> None:
        if importlib.util.find_spec("accelerate") is None:
            raise Unequipped("needs Accelerate: pip install 'dsparity[hf]'")
        accelerate_on_cpu.allow(context.group.device.type)
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        self._epoch = frameworks.epoch(training)
        self._step_batches = functools.lru_cache(2 * context.group.size)(self._make_batches)
        super().__init__(training, context)

    @property
    def rows(self) -> range:
        """The dataset. Its rows are numbers, so that a loader's sharding and skipping decide what a rank gets."""
        return range(len(self._epoch) * self.context.group.size * self.training.model.batch)

    def collate(self, rows: list[int]) -> Batch:
        place, replica = divmod(rows[0] // self.training.model.batch, self.context.group.size)
        step, micro = self._epoch[place]
        return dict(self._step_batches(step, replica)[micro])

    @property
    def saves_after(self) -> int | None:
        return self.segment.last if self.segment.last < self.training.steps else None

    def _make_batches(self, step: int, replica: int) -> list[Batch]:
        return self.features.micro_batches(self.context.seed, step, replica)
