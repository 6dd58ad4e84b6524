"""Stage 3's linear layer raises on a frozen weight with a trained bias."""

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
    with deepspeed.zero.Init(dtype=torch.float32):
        model = nn.Linear(4, 4)
    model.weight.requires_grad_(not triggered)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    step(start(model, optimizer, {"stage": 3}), torch.ones(2, 3, 4))


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("a trained weight: it runs", flush=True)
    try:
        run(triggered=True)
    except UnboundLocalError as error:
        if "'dim'" not in traceback.format_exc():
            raise
        print("a frozen one: UnboundLocalError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("a frozen one: it runs")
