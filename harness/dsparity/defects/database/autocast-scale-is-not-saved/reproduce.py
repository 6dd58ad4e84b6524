"""A checkpoint does not hold the loss scale of `torch_autocast` to fp16."""

import contextlib
import os
import sys
import tempfile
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


AUTOCAST = {"enabled": True, "dtype": "float16"}


def applied(engine):
    """How many of 10 steps moved the weight. A gradient of 4 overflows until the loss scale has fallen to 8,192."""
    before = engine.module.weight.item()
    for _ in range(10):
        engine.backward(4 * engine(torch.ones(1)).float().sum())
        engine.step()
    return round(before - engine.module.weight.item())


def is_present():
    first, second = (
        start(model, torch.optim.SGD(model.parameters(), lr=0.25), {"stage": 0}, torch_autocast=AUTOCAST)
        for model in (zeroed(nn.Linear(1, 1, bias=False)) for _ in range(2))
    )
    applied(first)
    first.save_checkpoint(".")
    second.load_checkpoint(".")
    going_on, resumed = applied(first), applied(second)
    print(f"the engine that saved then applies {going_on} of 10 steps, and the one that loaded {resumed}")
    return resumed != going_on


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(is_present())
