"""Stage 3 asserts if a layer that ran in two reentrant checkpoints has both gradients in one bucket."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.inner, self.head = nn.Embedding(8, 4), nn.Linear(4, 4), nn.Linear(4, 8)

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        return self.head(checkpoint(self.inner, checkpoint(self.inner, hidden, use_reentrant=True), use_reentrant=True))


def run(triggered):
    model = Model()
    zero = {"stage": 3, "reduce_bucket_size": 1000 if triggered else 4, "stage3_param_persistence_threshold": 0}
    step(start(model, torch.optim.AdamW(model.parameters()), zero), torch.arange(8))


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("a bucket of 4: it runs", flush=True)
    try:
        run(triggered=True)
    except AssertionError:
        if "assert len(set(p.ds_id for p in" not in traceback.format_exc():
            raise
        print("a bucket of 1,000: AssertionError at `assert len(set(p.ds_id for p in ...`")
        sys.exit(1)
    print("a bucket of 1,000: it runs")
