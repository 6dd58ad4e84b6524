"""Without ZeRO, the fp16 loss scale halves at the first overflow, whatever `hysteresis` says."""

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
    model = nn.Linear(4, 1, bias=False)
    config = {"train_micro_batch_size_per_gpu": 1, "fp16": {"enabled": True, "initial_scale_power": 8, "hysteresis": 2}}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]
    engine.backward(engine(torch.full((1, 4), torch.inf, dtype=torch.half)).sum())
    engine.step()
    scale = getattr(engine.optimizer, "loss_scale_config", engine.optimizer).cur_scale
    print(f"with a hysteresis of 2, one overflow takes the loss scale from 256 to {scale:g}")
    return scale != 256


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
