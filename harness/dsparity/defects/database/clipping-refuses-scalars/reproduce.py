"""In fp32 without ZeRO, clipping raises on a parameter of no dimensions."""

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


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def run(triggered):
    model = nn.Linear(4, 1)
    model.bias = nn.Parameter(torch.ones(() if triggered else (1,)))
    step(start(model, torch.optim.AdamW(model.parameters()), {"stage": 0}, gradient_clipping=1.0), torch.ones(1, 4))


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("the shape (1,): it runs", flush=True)
    try:
        run(triggered=True)
    except RuntimeError as error:
        if "output with shape [] doesn't match" not in traceback.format_exc():
            raise
        print("the shape (): RuntimeError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("the shape (): it runs")
