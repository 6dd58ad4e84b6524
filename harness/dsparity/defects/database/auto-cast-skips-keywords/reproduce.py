"""`fp16.auto_cast` casts an input that is given by position, and not one that is given by keyword."""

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


def run(triggered):
    config = {"train_micro_batch_size_per_gpu": 1, "fp16": {"enabled": True, "auto_cast": True}}
    engine = deepspeed.initialize(model=nn.PReLU(), config=config)[0]
    return engine(input=torch.ones(1)) if triggered else engine(torch.ones(1))


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("by position: it runs", flush=True)
    try:
        run(triggered=True)
    except RuntimeError as error:
        if "Got Float and Half" not in traceback.format_exc():
            raise
        print("by keyword: RuntimeError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("by keyword: it runs")
