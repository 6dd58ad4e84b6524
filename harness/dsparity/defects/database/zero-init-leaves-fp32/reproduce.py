"""A model that is given whole to `zero.Init` stays in fp32 under a bf16 config."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch.distributed as dist
from torch import nn

CONFIG = {
    "train_micro_batch_size_per_gpu": 1,
    "zero_optimization": {"stage": 3, "reduce_bucket_size": 100},
    "bf16": {"enabled": True},
}


def dtype(partitioned):
    model = nn.Linear(4, 4)
    if partitioned:
        deepspeed.zero.Init(module=model, config_dict_or_path=CONFIG)
    return deepspeed.initialize(model=model, config=CONFIG)[0].module.weight.dtype


def is_present():
    without, with_it = dtype(False), dtype(True)
    print(f"the weights are {without}, and after zero.Init {with_it}")
    return with_it != without


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
