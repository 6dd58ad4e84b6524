"""Without ZeRO, torch_autocast marks Linear weights to travel in 16 bits, and then all-reduces them in fp32."""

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


def is_present():
    model, reduced, all_reduce = nn.Linear(8, 8), set(), dist.all_reduce

    def watching(tensor, *arguments, **options):
        if tensor.numel() > 1:
            reduced.add(tensor.dtype)
        return all_reduce(tensor, *arguments, **options)

    engine = start(
        model,
        torch.optim.AdamW(model.parameters()),
        {"stage": 0},
        torch_autocast={"enabled": True, "dtype": "bfloat16"},
    )
    dist.all_reduce = watching
    engine.backward(engine(torch.randn(4, 8)).float().sum())
    marked = getattr(model.weight, "comm_dtype", None)
    print(f"marked {marked}, reduced as", *reduced)
    return marked is not None and reduced != {marked}


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
