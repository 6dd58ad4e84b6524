"""`get_batch_info` is documented to return three integers, and returns three methods."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch.distributed as dist
from torch import nn

if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    config = {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 3}
    sizes = deepspeed.initialize(model=nn.PReLU(), config=config)[0].get_batch_info()
    print("get_batch_info gives:", ", ".join(type(one).__name__ for one in sizes))
    sys.exit(int(tuple(sizes) != (6, 2, 3)))
