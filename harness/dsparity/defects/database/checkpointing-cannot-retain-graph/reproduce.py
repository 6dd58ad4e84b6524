"""DeepSpeed's activation checkpointing cannot run backward twice through one graph."""

import os
import re
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.inner, self.head = nn.Embedding(8, 4), nn.Linear(4, 4), nn.Linear(4, 8)

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        return self.head(deepspeed.checkpointing.checkpoint(self.inner, hidden))


def run(triggered):
    model = Model()
    engine = start(model, torch.optim.AdamW(model.parameters()), {"stage": 1})
    loss = engine(torch.arange(8)).sum()
    if triggered:
        engine.set_gradient_accumulation_boundary(False)
        engine.backward(loss, retain_graph=True)
        engine.set_gradient_accumulation_boundary(True)
    engine.backward(loss)
    engine.step()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("one backward pass: it runs", flush=True)
    try:
        run(triggered=True)
    except TypeError as error:
        if "'NoneType' object is not iterable" not in traceback.format_exc():
            raise
        print("two: TypeError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("two: it runs")
