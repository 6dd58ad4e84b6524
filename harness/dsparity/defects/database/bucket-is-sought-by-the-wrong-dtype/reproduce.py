"""A full bucket is looked up by the weight's dtype, where gradients travel in another."""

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


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def run(triggered):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    engine = start(
        model,
        torch.optim.AdamW(model.parameters()),
        {"stage": 2, "reduce_bucket_size": 20},
        bf16={"enabled": True},
        communication_data_type="fp32" if triggered else "bf16",
    )
    step(engine, torch.ones(4, dtype=torch.bfloat16))


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("reduced in bf16: it runs", flush=True)
    try:
        run(triggered=True)
    except KeyError as error:
        if "torch.bfloat16" not in traceback.format_exc():
            raise
        print("in fp32: KeyError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("in fp32: it runs")
