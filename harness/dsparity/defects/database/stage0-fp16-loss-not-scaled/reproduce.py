"""Without ZeRO, fp16 gradients are divided by a loss scale that was never applied."""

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


PRECISION = {"fp16": {"enabled": True, "initial_scale_power": 8}}


def first_update(stage):
    """How far one step at a rate of 0.5 moves a weight whose gradient is 1."""
    model = zeroed(nn.Linear(4, 1, bias=False))
    engine = start(model, torch.optim.SGD(model.parameters(), lr=0.5), {"stage": stage}, **PRECISION)
    step(engine, torch.ones(1, 4, dtype=model.weight.dtype))
    return -model.weight[0, 0].item()


def is_present():
    moved = first_update(0)
    print(f"at a loss scale of 256, SGD should move a weight by 0.5, and moves it by {moved:.4f}")
    return 0 < moved < 0.01


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
