"""Under ZeRO, a layer that is frozen at `initialize` stays as it is once it is unfrozen, and nothing says so."""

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


def start(model, stage):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "zero_allow_untested_optimizer": True}
    config["zero_optimization"] = {"stage": stage, "reduce_bucket_size": 1000}
    return deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]


def movement(stage):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    before = model[0].weight.detach().clone()
    model[0].requires_grad_(False)
    engine = start(model, stage)
    model[0].requires_grad_(True)
    engine.backward(engine(torch.ones(2)).sum())
    engine.step()
    with deepspeed.zero.GatheredParameters([model[0].weight]):
        return (model[0].weight - before).norm().item()


def is_present():
    moved = {stage: movement(stage) for stage in range(4)}
    print("the unfrozen layer moves by", ", ".join(f"{one:.3f} at stage {stage}" for stage, one in moved.items()))
    return 0 in moved.values()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
