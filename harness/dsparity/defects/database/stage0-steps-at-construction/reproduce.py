"""Without ZeRO, an optimizer in 16 bits has taken a step before the training's first."""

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


def steps_taken(precision):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.AdamW(model.parameters())
    start(model, optimizer, {"stage": 0}, **{precision: {"enabled": True}})
    return max((int(state["step"]) for state in optimizer.state.values()), default=0)


def is_present():
    counts = {precision: steps_taken(precision) for precision in ("fp16", "bf16")}
    for precision, count in counts.items():
        print(f"in {precision}, Adam's step count after initialize is {count}")
    return any(counts.values())


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
