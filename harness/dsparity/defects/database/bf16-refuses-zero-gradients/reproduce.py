"""In bf16 with `grad_accum_dtype` fp32, a step whose gradients are all zero asserts."""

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


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def run(triggered):
    model = nn.Linear(1, 1, bias=False)
    engine = start(
        model,
        torch.optim.AdamW(model.parameters()),
        {"stage": 1},
        bf16={"enabled": True},
        data_types={"grad_accum_dtype": "fp32"},
    )
    step(engine, torch.full((1,), 0 if triggered else 1, dtype=torch.bfloat16))


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("a gradient of 1: it runs", flush=True)
    try:
        run(triggered=True)
    except AssertionError:
        if "assert all_groups_norm > 0." not in traceback.format_exc():
            raise
        print("a gradient of 0: AssertionError at `assert all_groups_norm > 0.`")
        sys.exit(1)
    print("a gradient of 0: it runs")
