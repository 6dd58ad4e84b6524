"""AutoSP: every rank of a group gets the whole batch, and a compiler pass shards it."""

from typing import Any

import torch

from dsparity.parity.replay import Batch
from dsparity.records.training import Training
from dsparity.subject import autosp
from dsparity.workloads import batches
from dsparity.workloads.engine import EngineTrainer
from dsparity.workloads.work import Context


class AutoSpTrainer(EngineTrainer):
    def __init__(self, training: Training, context: Context) -> None:
        autosp.prepare(context.tree, context.group.device.type)
        # Under `dynamic`, Dynamo would trace the model's floats as symbols, give up, and compile everything twice.
        torch._dynamo.config.specialize_float = True
        super().__init__(training, context)

    def compile_options(self) -> dict[str, Any]:
        # AutoSP asks for a whole graph itself. Asking here too would turn its silent fallback into a crash.
        return {"dynamic": True}

    def feed(self, batch: Batch) -> Batch:
        # Without a mask, transformers looks for packed sequences in the positions, which cannot be traced.
        return autosp.tagged(
            batch | {"position_ids": batches.positions(batch), "attention_mask": torch.ones_like(batch["input_ids"])}
        )
