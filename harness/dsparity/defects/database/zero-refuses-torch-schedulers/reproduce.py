"""Under ZeRO, a scheduler of torch's that is named in the config raises."""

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


def run(triggered):
    model, scheduler = nn.Linear(4, 1), {"type": "CosineAnnealingLR", "params": {"T_max": 10}}
    start(model, torch.optim.AdamW(model.parameters()), {"stage": 2 if triggered else 0}, scheduler=scheduler)


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("stage 0: it runs", flush=True)
    try:
        run(triggered=True)
    except TypeError as error:
        if "is not an Optimizer" not in traceback.format_exc():
            raise
        print("stage 2: TypeError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("stage 2: it runs")
