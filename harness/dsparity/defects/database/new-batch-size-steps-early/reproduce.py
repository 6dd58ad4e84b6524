"""After `set_train_batch_size`, the engine steps before the new batch is whole."""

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


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def zeroed(model):
    for weight in model.parameters():
        nn.init.zeros_(weight)
    return model


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def is_present():
    model = zeroed(nn.Linear(1, 1, bias=False))
    step(engine := start(model, torch.optim.SGD(model.parameters(), lr=1), {"stage": 2}), torch.ones(1))
    before = model.weight.item()
    engine.set_train_batch_size(2)
    for _ in range(2):
        step(engine, torch.ones(1))
    print(f"two micro-batches with a gradient of 1 are applied as {before - model.weight.item():g}")
    return before - model.weight.item() != 1


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
