"""`initialize` drops an optimizer's empty group, and a scheduler that was made before then raises."""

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


def is_present():
    model = nn.Linear(1, 1)
    optimizer = torch.optim.AdamW([{"params": list(model.parameters())}, {"params": [], "weight_decay": 0}])
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1)
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3, "reduce_bucket_size": 1000}}
    engine = deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config)[0]
    engine.backward(engine(torch.ones(1)).sum())
    try:
        engine.step()
    except ValueError as error:
        if "zip()" not in str(error):
            raise
        print(f"{len(optimizer.param_groups)} of 2 groups is left, and the scheduler raises: {error}")
        return True
    print("the scheduler steps")
    return False


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
