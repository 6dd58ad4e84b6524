"""At stage 1 in bf16 with fp32 accumulation, the first of two backward passes through a graph counts twice."""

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


def zeroed(model):
    for weight in model.parameters():
        nn.init.zeros_(weight)
    return model


def applied(dtype):
    model = zeroed(nn.Linear(4, 1, bias=False))
    engine = start(
        model,
        torch.optim.SGD(model.parameters(), lr=1),
        {"stage": 1},
        bf16={"enabled": True},
        data_types={"grad_accum_dtype": dtype},
    )
    loss = engine(torch.ones(1, 4, dtype=torch.bfloat16)).sum()
    for gradient, last in ((1, False), (10, True)):
        engine.set_gradient_accumulation_boundary(last)
        engine.backward(gradient * loss, retain_graph=not last)
    engine.step()
    return -model.weight.mean().item()


def is_present():
    for dtype in ("bf16", "fp32"):
        print(f"accumulating 1 and 10 in {dtype} applies {(found := applied(dtype)):g}")
    return found == 12


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
